//! Why a choice fell as it did, in words.

use std::collections::BTreeSet;

use crate::model::estimate::Z_90;
use crate::model::rank::{Ranked, Standing};
use crate::model::setting::Setting;
use crate::{Basis, Choice, Stale};

/// A space may have thousands of candidates.
const MAX_LISTED: usize = 20;

impl Choice<'_> {
    /// Sentences for people: what the pick rests on, and why others were passed over. The wording may change.
    pub fn explain(&self) -> Vec<String> {
        let mut lines = vec![self.reason_for_pick()];
        lines.extend(self.setting.caveats());
        let changed = self.stale().into_iter().filter(|stale| matches!(stale, Stale::Revision { .. }));
        let left_out =
            self.terms.offered.as_ref().map(|offered| self.setting.model.section.candidates.len() - offered.len());
        lines.extend(left_out.map(|count| format!("You lack {count} of the weight file's candidates.")));
        let demoted =
            self.eligible.iter().filter(|it| matches!(it.standing, Standing::LikelyToFail | Standing::Unchecked(_)));
        let count = changed.clone().count() + demoted.clone().count() + self.ruled_out.len();
        let passed_over = (changed.map(|stale| format!("Stale: {stale}.")))
            .chain(demoted.map(|ranked| format!("Ranked last: {}.", self.reason(ranked))))
            .chain(self.reasons_ruled_out().map(|reason| format!("Ruled out: {reason}.")));
        let unlisted = count.saturating_sub(MAX_LISTED);
        lines.extend(passed_over.take(MAX_LISTED));
        lines.extend((unlisted > 0).then(|| format!("{unlisted} more were passed over.")));
        lines
    }

    pub(crate) fn reasons_ruled_out(&self) -> impl Iterator<Item = String> + '_ {
        self.ruled_out.iter().map(|ranked| self.reason(ranked))
    }

    fn reason(&self, ranked: &Ranked<'_>) -> String {
        format!("{} {}", self.name(ranked.position as u32), ranked.standing)
    }

    fn name(&self, index: u32) -> String {
        Some(self.setting.model.display_name(index)).filter(|name| !name.is_empty()).unwrap_or("the kernel".to_owned())
    }

    fn reason_for_pick(&self) -> String {
        let pick = self.pick();
        let name = self.name(self.eligible[0].position as u32);
        if self.setting.model.section.candidates.len() == 1 {
            return "Only one kernel was measured for this op, so there was no choice to make.".to_owned();
        }
        let offered: BTreeSet<_> = self.candidates().collect();
        let is_offered = |candidate: u32| offered.contains(&candidate);
        let contest = self.setting.contest(&self.dims);
        if let Some(winner) = contest.first().filter(|it| it.time_us.is_some() && !is_offered(it.candidate)) {
            let winner = self.name(winner.candidate);
            return format!(
                "{winner} measured fastest, but you lack it. Of the others, {name} should lose least against it."
            );
        }
        if pick.standing != Standing::MeasuredPick {
            let place = match pick.basis() {
                Basis::InRange => ", and lies inside the measured range",
                Basis::Extrapolated => ", and lies beyond what was",
                _ => " here",
            };
            let count = self.eligible.len();
            return format!(
                "This problem was not measured{place}. \
                 Of the {count} that can run it, {name} is expected to lose least against the best."
            );
        }
        let mut timed = contest
            .into_iter()
            .filter(|it| is_offered(it.candidate))
            .filter_map(|it| Some((it.candidate, f64::from(it.time_us?))));
        let own = timed.next().map_or(pick.time_us(), |(_, time)| time);
        let Some((rival, time)) = timed.min_by(|left, right| left.1.total_cmp(&right.1)) else {
            return format!("{name} was the only candidate that was timed on this problem.");
        };
        let (rival, lead, margin) = (self.name(rival), libm::log(time / own), tie_margin(self.setting.noise()));
        let [percent, noise] = [lead.abs(), margin].map(|log| 100.0 * libm::expm1(log));
        if lead < 0.0 {
            format!("{name} is the previous pick, kept in a tie within noise: {rival} measured {percent:.1}% faster.")
        } else if lead <= margin {
            format!("{name} measured fastest, in a tie within noise ({noise:.1}%): {rival} took {percent:.1}% longer.")
        } else {
            format!("{name} measured fastest on this problem: the next, {rival}, took {percent:.1}% longer.")
        }
    }
}

impl Setting<'_> {
    /// What makes the answer less certain than one on a measured device, stack and labels.
    pub fn caveats(&self) -> Vec<String> {
        let (section, mut lines) = (&self.model.section, Vec::new());
        if self.new_device {
            let known: Vec<_> = self.sources.iter().map(|it| section.devices[it.series.device].name.as_str()).collect();
            let how = match (self.calibration(), self.typical) {
                (Some(_), _) => "calibrated on its own measurements",
                (None, Some(_)) => "scaled by its specs",
                (None, None) => "unscaled, for want of specs",
            };
            lines.push(format!(
                "{} was not trained on: times come from {}, {how}.",
                self.device.name,
                known.join(", ")
            ));
        }
        if let Some(context) = self.context.filter(|_| self.stale).map(|context| &section.contexts[context]) {
            let (stack, method) = (&context.stack, &context.method);
            lines.push(format!("That stack or method was not measured: stack `{stack}`, method `{method}` stands in."));
        }
        if let Some(borrowed) = self.borrowed_labels() {
            let labels = section.definition.labels.iter().zip(borrowed).zip(&self.labels);
            let differing =
                labels.filter(|((_, had), asked)| had != asked).map(|((name, had), _)| format!("{name}={had}"));
            let differing = differing.collect::<Vec<_>>().join(" ");
            lines.push(format!("These labels were not measured: times are scaled by the roofline from {differing}."));
        }
        lines
    }
}

/// The gap in log time that two equally fast candidates exceed one time in ten.
pub fn tie_margin(noise: f64) -> f64 {
    Z_90 * std::f64::consts::SQRT_2 * noise
}

//! One problem's candidates, for people.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use kernelfleet_ops::{Problem, Sample, Status};

use super::line::Line;
use super::roofline::Roof;
use crate::output::{TextTable, percent, print_line, significant};

/// Beyond this, the order of close candidates is chance.
const MAX_VARIATION_PERCENT: f64 = 5.0;
/// How many candidates a warning names. The table has them all.
const MAX_NAMED: usize = 3;

pub fn print(problem: &Problem, lines: &[Line], roof: Option<&Roof>) -> io::Result<()> {
    let Some(best) = lines.first() else { return Ok(()) };
    let methods = Vec::from_iter(BTreeSet::from_iter(lines.iter().map(|line| line.method.as_str()))).join(" and ");
    let roof = roof.map(|roof| format!("; roofline from {roof}")).unwrap_or_default();
    print_line(problem.to_string())?;
    print_line(format!("on {}; method {methods}{roof}", best.device))?;
    print_line("")?;
    candidates(lines).print()?;
    if best.roofline_share.is_some_and(|share| share > 1.0) {
        print_line("Above 100%, data stayed in a cache, or the peaks are too low.")?;
    }
    print_failures(lines)?;
    if let (Some(grade), Some(time_us), Some(budget_us)) = (best.grade, best.time_us, best.budget_us) {
        let (grade, time, share) = (<&str>::from(grade), significant(time_us, 4), 100.0 * time_us / budget_us);
        print_line("")?;
        print_line(format!("grade {grade}: {} takes {time} us, {share:.0}% of {budget_us} us", best.candidate))?;
    }
    Ok(())
}

/// A column that no candidate has a figure for is left out.
fn candidates(lines: &[Line]) -> TextTable {
    type Column = (&'static str, fn(&Line) -> Option<String>);
    let columns: [Column; 10] = [
        ("candidate", |line| Some(line.candidate.clone())),
        ("status", |line| Some([&[line.status.to_string()], line.flags.as_slice()].concat().join(", "))),
        ("median us", |line| Some(significant(line.time_us?, 4))),
        ("variation", |line| Some(format!("{:.1}%", line.variation_percent?))),
        ("p95 us", |line| Some(significant(line.spread.p95_us?, 4))),
        ("launches", |line| Some(line.spread.launches?.to_string())),
        ("FLOP/s", |line| Some(with_prefix(line.tflops? * 1e12))),
        ("bytes/s", |line| Some(with_prefix(line.gb_per_s? * 1e9))),
        ("roofline", |line| line.roofline_share.map(percent)),
        ("tokens/s", |line| Some(with_prefix(line.tokens_per_s?))),
    ];
    let columns = Vec::from_iter(columns.iter().filter(|(_, cell)| lines.iter().any(|line| cell(line).is_some())));
    let mut table = TextTable::new(&Vec::from_iter(columns.iter().map(|(name, _)| *name)));
    for line in lines {
        table.row(columns.iter().map(|(_, cell)| cell(line).unwrap_or_else(|| "-".to_owned())));
    }
    table
}

/// Each cause once, since a kernel's candidates tend to fail alike.
pub fn print_failures<'a>(lines: impl IntoIterator<Item = &'a Line>) -> io::Result<()> {
    let mut causes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in lines.into_iter().filter(|line| line.status != Status::Ok) {
        causes.entry((line.status, &line.detail)).or_default().push(line.candidate.clone());
    }
    for ((status, detail), names) in causes {
        print_line("")?;
        print_line(format!("{status}: {}", some_of(&names)))?;
        detail.lines().try_for_each(|line| print_line(format!("  {line}")))?;
    }
    Ok(())
}

pub fn warnings(lines: &[Line]) -> Vec<String> {
    let unsteady = lines.iter().filter_map(|line| {
        let variation = line.variation_percent.filter(|percent| *percent > MAX_VARIATION_PERCENT)?;
        Some(format!("{} ({variation:.1}%)", line.candidate))
    });
    let unsteady = Some(Vec::from_iter(unsteady)).filter(|names| !names.is_empty());
    let unsteady = unsteady.map(|names| format!("variation is above {MAX_VARIATION_PERCENT}% for {}", some_of(&names)));
    let flags = BTreeSet::from_iter(lines.iter().flat_map(|line| &line.flags).filter(|it| *it != Sample::SIMULATED));
    let flagged = flags.into_iter().map(|flag| {
        let names = lines.iter().filter(|line| line.flags.contains(flag)).map(|line| line.candidate.clone());
        format!("the device was {flag} while timing {}", some_of(&Vec::from_iter(names)))
    });
    unsteady.into_iter().chain(flagged).collect()
}

fn some_of(names: &[String]) -> String {
    match names.split_at(names.len().min(MAX_NAMED)) {
        (named, []) => named.join(", "),
        (named, rest) => format!("{} and {} more", named.join(", "), rest.len()),
    }
}

/// Three digits and an SI prefix: a CPU's rates are a thousandth of a GPU's.
fn with_prefix(value: f64) -> String {
    let prefixes = [(" P", 1e15), (" T", 1e12), (" G", 1e9), (" M", 1e6), (" k", 1e3)];
    let (prefix, unit) = prefixes.into_iter().find(|(_, unit)| value >= *unit).unwrap_or(("", 1.0));
    format!("{}{prefix}", significant(value / unit, 3))
}

#[cfg(test)]
mod tests {
    use super::{Line, warnings, with_prefix};

    #[test]
    fn warns_of_variation_above_five_percent_and_of_disturbances() {
        let line =
            |name: &str, percent| Line { candidate: name.into(), variation_percent: Some(percent), ..Line::default() };
        assert!(warnings(&[line("a", 5.0)]).is_empty());
        let lines = [line("a", 5.1), Line { flags: vec!["throttled".into()], ..line("b", 1.0) }];
        assert_eq!(warnings(&lines), ["variation is above 5% for a (5.1%)", "the device was throttled while timing b"]);
    }

    #[test]
    fn rates_take_the_nearest_prefix() {
        assert_eq!([0.5, 1234.0, 4.56e13].map(with_prefix), ["0.500", "1.23 k", "45.6 T"]);
    }
}

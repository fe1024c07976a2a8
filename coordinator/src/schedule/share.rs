//! How coordinators of one corpus keep out of each other's way, with no agreement and no promise.
//!
//! Each one that hands out a measure's work in a lane says so in a log. Those present take interleaved stripes of the
//! items, from alternate ends, so that a newcomer starts far from what the others have under way. One whose stripe has
//! run out asks who is still there. It takes over from those that keep silent, and helps the others from their far
//! end. A lost or late notice can only have work measured twice.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::WorkId;
use super::ranks::{Ranks, Region};

/// Four polls: a live coordinator needs one to see a question. This is how long a restart can hold up the last items.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(8);
/// Tells the dead from the log alone. More than one, since coordinators that start together all ask at once.
const MAX_UNANSWERED: usize = 3;
/// Leaves time for an answer to the last question.
const ASK_INTERVAL: Duration = Duration::from_secs(5);
/// How long an offer of spare items holds: until the next one is due to arrive.
const OFFER_TIME: Duration = Duration::from_secs(8);
/// How much of its own work a coordinator keeps back: an offer's life, and time for a helper's samples to show.
const RESERVE_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Notice {
    /// Drawn at random each time a coordinator takes up the work.
    member: u64,
    /// Whoever does not answer is taken for gone.
    asks: bool,
    /// The ranks of its stripe that it will not reach soon.
    spare: Range<usize>,
}

pub(super) struct Share {
    member: u64,
    /// In the order of their first notices, which is the same for all who read the log.
    members: Vec<Member>,
    pub next_record: u64,
    /// Whether we have tried to find out who else is there.
    pub is_introduced: bool,
    pub last_wanted: Instant,
    /// An agent found nothing in our own stripe.
    pub has_run_out: bool,
    owes_answer: bool,
    last_asked: Option<Instant>,
    started: Instant,
    /// When we lent items, over the last [`RESERVE_TIME`].
    lent: VecDeque<(Instant, WorkId)>,
}

struct Member {
    id: u64,
    is_present: bool,
    /// When we read each question since its last notice.
    unanswered: Vec<Instant>,
    offer: Option<(Range<usize>, Instant)>,
}

impl Share {
    pub fn new(member: u64, now: Instant) -> Self {
        Self {
            member,
            members: Vec::new(),
            next_record: 0,
            is_introduced: false,
            last_wanted: now,
            has_run_out: false,
            owes_answer: false,
            last_asked: None,
            started: now,
            lent: VecDeque::new(),
        }
    }

    /// Call with all that the log has gained, even if that is nothing: silence is judged here.
    pub fn hear(&mut self, notices: impl IntoIterator<Item = Notice>, now: Instant) {
        for Notice { member: id, asks, spare } in notices {
            let is_news = self.has_spoken();
            let heard = Member { id, is_present: true, unanswered: Vec::new(), offer: is_news.then_some((spare, now)) };
            if asks {
                self.members.iter_mut().filter(|other| other.is_present).for_each(|other| other.unanswered.push(now));
            }
            match self.members.iter_mut().find(|known| known.id == id) {
                Some(known) => *known = heard,
                None => self.members.push(heard),
            }
            if id == self.member {
                (self.owes_answer, self.has_run_out) = (false, self.has_run_out && !asks);
                self.last_asked = asks.then_some(now).or(self.last_asked);
            } else {
                self.owes_answer |= asks;
            }
        }
        for other in self.members.iter_mut().filter(|other| other.id != self.member) {
            let is_late = other.unanswered.first().is_some_and(|asked| now >= *asked + ANSWER_TIME);
            other.is_present &= !is_late && other.unanswered.len() < MAX_UNANSWERED;
        }
    }

    /// What to add to the log, if anything. It counts as said once it is heard, so a failed write is repeated.
    pub fn speak(&self, free: &Ranks, now: Instant) -> Option<Notice> {
        let may_ask = self.last_asked.is_none_or(|asked| now >= asked + ASK_INTERVAL);
        let asks = !self.has_spoken() || (self.has_run_out && may_ask && self.present().count() > 1);
        (asks || self.owes_answer).then(|| Notice { member: self.member, asks, spare: self.spare(free, now) })
    }

    pub fn record_lease(&mut self, work: WorkId, now: Instant) {
        self.lent.drain(..self.lent.partition_point(|(lent, _)| *lent + RESERVE_TIME <= now));
        self.lent.push_back((now, work));
    }

    /// An item that came back is no sign of our pace, and must not keep others from our stripe.
    pub fn record_return(&mut self, work: WorkId) {
        self.lent.retain(|(_, lent)| *lent != work);
    }

    /// For a coordinator on its own, everything in order.
    pub fn own_region(&self) -> Region {
        self.seat().map_or(Region::ALL, |seat| self.region_of(seat))
    }

    /// What others have offered. Several helpers of one coordinator start on different parts of it.
    pub fn spare_regions(&self, now: Instant) -> Vec<Region> {
        let Some(own_seat) = self.seat() else { return Vec::new() };
        let (helpers, mut regions) = (self.present().count() - 1, Vec::new());
        for (seat, other) in self.present().enumerate().filter(|(seat, _)| *seat != own_seat) {
            if let Some((spare, _)) = other.offer.as_ref().filter(|(_, heard)| now < *heard + OFFER_TIME) {
                let mut region = self.region_of(seat);
                (region.ranks, region.backward) = (spare.clone(), !region.backward);
                regions.insert(0, region.clone().subdivided(own_seat - usize::from(own_seat > seat), helpers));
                regions.push(region);
            }
        }
        regions
    }

    fn spare(&self, free: &Ranks, now: Instant) -> Range<usize> {
        let recent = self.lent.iter().filter(|(lent, _)| *lent + RESERVE_TIME > now).count();
        let watched = (now - self.started).clamp(Duration::from_secs(1), RESERVE_TIME);
        let reserve = (recent as f64 * RESERVE_TIME.div_duration_f64(watched)).ceil() as usize;
        let region = self.own_region();
        match free.iter(region.clone()).nth(reserve).filter(|_| self.has_spoken()) {
            Some(rank) if region.backward => 0..rank + 1,
            Some(rank) => rank..region.ranks.end,
            None => 0..0,
        }
    }

    fn region_of(&self, seat: usize) -> Region {
        let mut region = Region::stripe(seat, self.present().count());
        region.backward = seat % 2 == 1;
        region
    }

    fn seat(&self) -> Option<usize> {
        self.present().position(|member| member.id == self.member)
    }

    fn has_spoken(&self) -> bool {
        self.last_asked.is_some()
    }

    fn present(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_present)
    }
}

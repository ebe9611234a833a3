//! Picks the events of one test that are worth delaying, from the rehearsal's timeline.
//!
//! The wire does not show whether a test awaits an event, and delaying one that it does only slows the test down. So this
//! looks for signs that two things go on at once. An event is a candidate if such a sign comes with it, and either a later
//! request conflicts with it (the *overtaker*), or the test falls silent and may then look in its own memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::event::{Kind, Moment, NOTIFY, Position, RECORDS};
use super::records::{Candidate, Overtaker};
use super::timeline::Track;
use crate::heuristics::timing::*;

/// How many later events are searched for an overtaker.
const REACH: usize = 128;
/// What one connection sends in a row is mostly awaited all alike, or not at all.
const MOST_PER_BURST: usize = 2;

/// What the whole rehearsal shows.
pub struct Suite<'a> {
    /// The tables that are behind each view or routine.
    pub behind: HashMap<&'a str, Vec<&'a str>>,
    pub by_triggers: HashSet<&'a str>,
}

struct Search<'a> {
    track: &'a Track,
    /// The track's own, and then its stragglers.
    moments: Vec<&'a Moment>,
    suite: &'a Suite<'a>,
    /// For each moment, the last one of its burst, and how many pauses and how many like reads came before it.
    bursts: Vec<usize>,
    pauses: Vec<usize>,
    repeats: Vec<usize>,
    /// The bursts during which another connection was at work.
    overlapping: HashSet<usize>,
    /// The last write by a worker that a read follows, and the last that a write does.
    by_workers: Vec<usize>,
    has_several_connections: bool,
}

/// The likeliest come first, each with when it came. `stragglers` are what the test's background work sent after its end.
pub(super) fn of<'a>(track: &'a Track, stragglers: Vec<&'a Moment>, suite: &'a Suite<'a>) -> Vec<(Instant, Candidate)> {
    let is_busy = |it: &[Moment]| it[0].connection != it[1].connection || it[1].at - it[0].end() >= LONG_SILENCE;
    let has_delivery = track.moments.iter().any(|it| it.event.kind == Kind::Delivery);
    if stragglers.is_empty() && !has_delivery && !track.moments.windows(2).any(is_busy) {
        return vec![];
    }
    let mut search = Search::new(track, stragglers, suite);
    // Of those of one shape that the same request overtakes, only the first and the last are tried.
    let mut series = BTreeMap::<_, Vec<usize>>::new();
    for (at, moment) in track.moments.iter().enumerate().filter(|(_, it)| it.position.ordinal > 0) {
        let member = (moment.event.kind == Kind::Join).then_some(at);
        series.entry((search.overtaker_of(at), moment.event.shape, member)).or_default().push(at);
    }
    for is_write in [false, true] {
        let ends = series.iter().filter_map(|((by, ..), series)| Some((*series.last()?, (*by)?)));
        let last = ends
            .filter(|(at, by)| search.moments[*by].event.kind.writes() == is_write && search.is_a_workers(*at, *by))
            .max();
        search.by_workers.extend(last.map(|(at, _)| at));
    }
    let mut found = Vec::from_iter(series.iter().flat_map(|((by, ..), series)| search.among(series, *by)));
    found.sort_by_key(|(at, it)| {
        let is_visible = !matches!(it.position.kind, Kind::Read | Kind::Pending | Kind::Connect | Kind::Reply);
        let has_effect = !search.moments[*at].changed_nothing;
        Reverse((is_visible, has_effect, it.slack >= LONG_SILENCE, it.overtaker.is_some(), *at))
    });
    let mut taken = HashMap::<_, usize>::new();
    found.retain(|(at, it)| {
        let key = (search.bursts[*at], it.position.kind);
        it.position.kind == Kind::Join
            || *taken.entry(key).and_modify(|count| *count += 1).or_insert(1) <= MOST_PER_BURST
    });
    found.into_iter().map(|(at, candidate)| (track.moments[at].at, candidate)).collect()
}

impl<'a> Search<'a> {
    fn new(track: &'a Track, stragglers: Vec<&'a Moment>, suite: &'a Suite<'a>) -> Self {
        let moments = Vec::from_iter(track.moments.iter().chain(stragglers));
        let (mut bursts, mut next) = (vec![0; moments.len()], HashMap::<_, usize>::new());
        for (at, moment) in moments.iter().enumerate().rev() {
            let follower =
                next.insert(moment.connection, at).filter(|it| !may_be_a_sleep(moments[*it].at - moment.end()));
            bursts[at] = follower.map_or(at, |follower| bursts[follower]);
        }
        let (mut pauses, mut repeats, mut overlapping) = (vec![], vec![], HashSet::new());
        let (mut seen, mut count, mut busy_until, mut longest) = (HashMap::new(), 0, moments[0].at, 0);
        for (at, moment) in moments.iter().enumerate() {
            let like = (moment.event.kind == Kind::Read).then_some((moment.event.shape, &moment.event.values));
            repeats.push(like.map_or(0, |like| *seen.entry(like).and_modify(|count| *count += 1).or_insert(0)));
            pauses.push(count + usize::from(may_be_a_sleep(moment.at - busy_until)));
            // A poller fills every pause, and so does not end one.
            if repeats[at] == 0 {
                (count, busy_until) = (pauses[at], busy_until.max(moment.end()));
            }
            if moments[longest].end() > moment.at && moments[longest].connection != moment.connection {
                overlapping.extend([bursts[longest], bursts[at]]);
            }
            longest = if moment.end() >= moments[longest].end() { at } else { longest };
        }
        Self {
            track,
            moments,
            suite,
            bursts,
            pauses,
            repeats,
            overlapping,
            by_workers: vec![],
            has_several_connections: next.len() > 1,
        }
    }

    fn tables(&self, moment: &'a Moment) -> impl Iterator<Item = &'a str> + Clone {
        let own = moment.event.names.iter().map(String::as_str);
        let behind = own.clone().flat_map(|name| self.suite.behind.get(name.trim_end_matches("()"))).flatten().copied();
        own.filter(|name| !name.ends_with("()") && *name != RECORDS).chain(behind)
    }

    fn conflict(&self, first: &'a Moment, then: &'a Moment) -> bool {
        let has = |moment: &Moment, name: &str| moment.event.names.iter().any(|it| it == name);
        let is_published = then.event.kind == Kind::Write;
        match (first.event.kind, then.event.kind) {
            (Kind::Join, _) if has(first, RECORDS) => is_published && has(then, RECORDS),
            // A trigger may send the notification.
            (Kind::Join, _) if has(first, NOTIFY) => {
                is_published && (has(then, NOTIFY) || self.is_notified_after(then))
            }
            (Kind::Write, Kind::Read) if self.tables(then).any(|it| self.suite.by_triggers.contains(it)) => true,
            (own, other) => {
                (own.is_request() && other.is_request() && (own.writes() || other.writes()))
                    && self.tables(first).any(|table| table != NOTIFY && self.tables(then).any(|it| it == table))
            }
        }
    }

    /// Whether the next notification comes with no other write in between.
    fn is_notified_after(&self, write: &Moment) -> bool {
        let later = &self.moments[self.moments.partition_point(|it| it.at <= write.at)..];
        let next = later.iter().take(REACH).find(|it| matches!(it.event.kind, Kind::Write | Kind::Delivery));
        next.is_some_and(|it| it.event.kind == Kind::Delivery)
    }

    /// The first that shares a value with it, or else the first. A pool whose connection is busy lends another, so one on
    /// the same connection counts too, after an overlap or a pause.
    fn overtaker_of(&self, at: usize) -> Option<usize> {
        let own = self.moments[at];
        let later =
            Vec::from_iter((at + 1..self.moments.len()).take(REACH).filter(|it| self.conflict(own, self.moments[*it])));
        let others = || later.iter().copied().filter(|it| self.moments[*it].connection != own.connection);
        let may_be_lent = |by: &usize| {
            let least = if self.has_several_connections { may_be_a_sleep } else { |pause| pause >= LONG_SILENCE };
            let end = self.moments[self.bursts[at].min(*by)].end();
            let has_paused = self.pauses[*by] > self.pauses[at] && least(self.moments[*by].at - end);
            own.event.kind == Kind::Write && (has_paused || self.overlapping.contains(&self.bursts[at]))
        };
        let keyed = others().find(|it| self.moments[*it].event.values.share_one_with(&own.event.values));
        keyed.or_else(|| others().next()).or_else(|| {
            later.iter().copied().find(|by| self.moments[*by].event.shape != own.event.shape).filter(may_be_lent)
        })
    }

    fn among(&self, series: &[usize], by: Option<usize>) -> Vec<(usize, Candidate)> {
        let (first, last) = (series[0], series[series.len() - 1]);
        let mut gaps = Vec::from_iter(series.windows(2).map(|it| self.moments[it[1]].at - self.moments[it[0]].end()));
        gaps.sort();
        let beat = gaps.get(gaps.len() / 2).copied().filter(|gap| by.is_some() && is_a_beat(*gap, gaps.len()));
        let beat = beat.or_else(|| self.slow_beat(last));
        let earlier =
            (first != last).then(|| (self.moments[first].position, self.moments[last].at - self.moments[first].at));
        let ends = match by {
            None => series.to_vec(),
            // To hold the first of a long series would stop a heartbeat, however fast that is.
            Some(_) if earlier.is_none_or(|(_, lead)| lead >= LONG_SILENCE) || beat.is_some() => vec![last],
            Some(_) => vec![first, last],
        };
        let mut found = vec![];
        for at in ends.into_iter().filter(|at| by.is_none_or(|by| self.may_be_concurrent(*at, by))) {
            let Some(candidate) = self.candidate(at, by, earlier.filter(|_| at == last && by.is_some())) else {
                continue;
            };
            // A heartbeat that is held lets its lease expire, which is no flaw. One that has stopped was other work.
            if beat.is_some_and(|gap| candidate.slack <= gap * 2) {
                continue;
            }
            let is_polled = candidate.overtaker.is_some_and(|it| it.repeats > 0) && candidate.slack <= LONGEST_RACE;
            if is_polled && at == last && candidate.position.kind == Kind::Write {
                let (position, earlier) =
                    (Position { kind: Kind::Reply, ..candidate.position }, Some((candidate.position, Duration::ZERO)));
                found.push((at, Candidate { position, earlier, sleep: None, ..candidate.clone() }));
            }
            found.push((at, candidate));
        }
        found
    }

    /// The gap to a like write of the same row, if that is long. Such a heartbeat may have a look after each beat.
    fn slow_beat(&self, at: usize) -> Option<Duration> {
        let own = self.moments[at];
        let near = self.moments.iter().skip(at.saturating_sub(REACH)).take(2 * REACH);
        let is_like =
            |it: &&&Moment| it.event.shape == own.event.shape && it.event.values.share_one_with(&own.event.values);
        let gaps = near.filter(is_like).filter(|it| it.at != own.at).map(|it| it.at.max(own.at) - it.at.min(own.at));
        gaps.min().filter(|gap| own.event.kind.writes() && *gap >= LONGEST_RACE)
    }

    fn may_be_concurrent(&self, at: usize, by: usize) -> bool {
        self.moments[at].event.kind == Kind::Join
            || self.overlapping.contains(&self.bursts[at])
            || self.pauses[by] > self.pauses[self.bursts[at].min(by)]
            || by >= self.track.moments.len()
            || self.by_workers.contains(&at)
    }

    /// A test that waits for the wrong signal, or for none, leaves no pause. Its worker shows as a connection that
    /// only writes a little, and that stays open or comes with a further thread.
    fn is_a_workers(&self, at: usize, by: usize) -> bool {
        let Moment { connection, event, threads, .. } = self.moments[at];
        let near = &self.moments[at.saturating_sub(REACH)..by];
        let own = || near.iter().filter(|it| it.connection == *connection);
        event.kind == Kind::Write
            && (self.track.closed.get(connection).is_none_or(|closed| *closed > by)
                || near.iter().any(|it| (1..*threads).contains(&it.threads)))
            && may_be_a_worker(own().count())
            && own().all(|it| it.event.kind != Kind::Read)
            && self.moments[by].connection != *connection
    }

    fn candidate(&self, at: usize, by: Option<usize>, earlier: Option<(Position, Duration)>) -> Option<Candidate> {
        let (Moment { event, position, connection, at: start, .. }, ended) = (self.moments[at], self.track.ended?);
        let next =
            (at + 1..self.track.moments.len()).take(REACH).find(|it| self.repeats[*it] < 2).map(|it| self.moments[it]);
        let until = by.map_or_else(|| next.map_or(ended, |it| it.at.min(ended)), |by| self.moments[by].at);
        let sleeps = &self.track.sleeps[self.track.sleeps.partition_point(|it| it.end <= *start)..];
        let sleep = sleeps.first().filter(|it| it.start < until);
        let overtaker = by.map(|by| Overtaker {
            shape: self.moments[by].event.shape,
            writes: self.moments[by].event.kind.writes(),
            is_on_another_connection: self.moments[by].connection != *connection,
            is_keyed: self.moments[by].event.values.share_one_with(&event.values),
            shares_a_name: self.moments[by].event.shares_a_name_with(event),
            repeats: self.repeats[by],
        });
        let is_delivery = |it: &&Moment| it.event.kind == Kind::Delivery && it.position.ordinal > 0 && it.at < ended;
        let is_last = event.kind == Kind::Delivery
            && *start < ended
            && !self.track.moments[at + 1..].iter().any(|it| is_delivery(&it));
        let (slack, silence) = (until - *start, until - self.moments[at].end());
        let is_due = match (event.kind, overtaker) {
            (Kind::Join, _) => overtaker.is_some(),
            // On one connection, a reported sleep has all requests held for it anyway.
            (_, Some(_))
                if sleep.is_some()
                    && by.is_some_and(|by| self.moments[by].connection == *connection)
                    && !self.has_several_connections =>
            {
                false
            }
            // A test may well say "not yet" of a job that is due in a second.
            (kind, Some(it)) => !(kind == Kind::Read || it.writes) || sleep.is_some() || slack <= LONGEST_RACE,
            (Kind::Delivery, None) => is_last || (sleep.is_none() && may_be_a_sleep(silence / 2)),
            (Kind::Write | Kind::Read | Kind::Connect, None) => {
                let goes_on_itself = next.is_some_and(|it| it.connection == *connection && it.at < ended);
                // A reported sleep has all requests held for it anyway.
                let is_tried = sleep.is_some() && event.kind.is_held_around_sleeps();
                silence >= LONG_SILENCE && !is_tried && !goes_on_itself && self.repeats[at] < 2
            }
            (Kind::Pending | Kind::Reply | Kind::Promise, None) => false,
        };
        let steps = (at..by.unwrap_or(at)).filter(|it| self.repeats[*it] == 0).map(|it| self.moments[it].at);
        let longest_pause =
            Vec::from_iter(steps.chain([until])).windows(2).map(|it| it[1] - it[0]).max().unwrap_or(slack);
        let is_affordable = sleep.is_some() || is_last || may_be_one_wait(slack, longest_pause);
        (is_due && is_affordable).then(|| Candidate {
            position: *position,
            turn: 0,
            names: event.names.clone(),
            slack: if is_last { ended - *start } else { slack },
            overtaker,
            sleep: sleep.filter(|_| !is_last).map(|it| (it.site.stack.clone(), it.start - *start)),
            earlier,
            is_last_record: is_last && event.names.iter().any(|name| name == RECORDS),
        })
    }
}

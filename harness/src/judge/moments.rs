//! What happened on the wire just before a test came to its result.

use cotenant_scenarios::postgres::shape_of;
use cotenant_scenarios::{TraceEvent, TraceEventKind};

use crate::report::Moment;
use crate::trial::Trial;

const MOST_MOMENTS: usize = 30;

impl Moment {
    pub fn all_of(trial: &Trial, test: &str) -> Vec<Self> {
        let Some(span) = trial.span_of(test) else { return vec![] };
        let is_part = |event: &&TraceEvent| event.start <= span.end && trial.concerns(test, &event.tests);
        let mut events: Vec<_> = trial.journal.trace.events().rev().filter(is_part).take(MOST_MOMENTS).collect();
        events.reverse();
        let Some(start) = events.iter().map(|event| event.start).min() else { return vec![] };
        let millis = |duration: std::time::Duration| duration.as_micros() as f64 / 1000.0;
        let mut connections = vec![];
        let moment = |event: &TraceEvent| {
            connections.extend(event.connection.filter(|id| !connections.contains(id)));
            let number = connections.iter().position(|id| Some(*id) == event.connection);
            let lane = number.map_or("neighbour".into(), |number| format!("connection {}", number + 1));
            Self {
                lane,
                kind: event.kind,
                at_ms: millis(event.start - start),
                duration_ms: millis(event.duration),
                text: event.text.to_string(),
                role: None,
            }
        };
        let failure = trial.results.get(test).filter(|result| result.has_failed()).map(|_| Self {
            lane: "test".into(),
            kind: TraceEventKind::Failure,
            at_ms: millis(span.end - start),
            duration_ms: 0.0,
            text: "failed".into(),
            role: None,
        });
        let mut moments: Vec<_> = events.into_iter().map(moment).collect();
        moments.sort_by(|a, b| a.effective_ms().total_cmp(&b.effective_ms()));
        moments.extend(failure);
        moments
    }

    /// Gives its `role` to the last statement among `moments` that is like `sql`.
    pub fn mark(moments: &mut [Self], sql: &str, role: &str) {
        let words = shape_of(sql);
        let is_quoted = |moment: &&mut Self| {
            // A long statement is shortened at its `…`.
            let shape = shape_of(&moment.text);
            moment.kind == TraceEventKind::Statement
                && (shape == words || (shape.contains('…') && shape.split('…').all(|part| words.contains(part.trim()))))
        };
        moments
            .iter_mut()
            .rfind(|it| it.role.is_none() && is_quoted(it))
            .into_iter()
            .for_each(|it| it.role = Some(role.into()));
    }
}

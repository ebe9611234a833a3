use parking_lot::Mutex;
use proptest::prelude::*;

use super::*;
use crate::postgres::Action;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

fn text(statement: &Statement) -> String {
    match &statement.source {
        Source::Sql(sql) => sql.to_string(),
        Source::Prepared(name) => format!("named {name}"),
    }
}

impl SessionTap for Log {
    fn decide(&mut self, statement: &Statement) -> Action {
        statement.parameters();
        self.0.lock().push(format!("gate {}", text(statement)));
        Action::Forward
    }

    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Finished { statement, outcome } => self.0.lock().push(format!("{} {outcome:?}", text(statement))),
            Event::Unread { .. } => self.0.lock().push("unread".into()),
            _ => {}
        }
    }
}

/// Plays frames written as `>` (to the server) or `<`, the tag, then the body.
fn play(script: &[&[u8]]) -> (Session, Vec<String>) {
    let log = Log::default();
    let mut session = Session::new(Box::new(log.clone()));
    for line in [&b"<ZI"[..]].iter().chain(script) {
        let frame = Frame { tag: line[1], body: &line[2..], truncated: false };
        if line[0] == b'>' {
            let (request, _) = session.request(frame);
            session.send(request);
        } else {
            session.reply(frame);
        }
    }
    let lines = log.0.lock().clone();
    (session, lines)
}

const BIND: &[u8] = b">B\0\0\0\0\0\0\0\0";
const BIND_S: &[u8] = b">B\0s\0\0\0\0\0\0\0";
const EXECUTE: &[u8] = b">E\0\0\0\0\0";

#[test]
fn a_simple_query_sums_its_commands() {
    let (session, log) = play(&[b">Qa;b\0", b"<CINSERT 0 2\0", b"<A", b"<CSELECT 3\0", b"<ZT"]);
    assert_eq!(log, ["gate a;b", "a;b Done { rows: 5 }"]);
    assert!(session.is_drained());
    assert_eq!(session.transaction(), Transaction::Open);
}

#[test]
fn an_error_fails_the_rest_of_its_batch_only() {
    let (session, log) = play(&[
        b">P\0a\0\0\0",
        BIND,
        EXECUTE,
        b">Qskipped\0",
        b">S",
        b">P\0b\0\0\0",
        BIND,
        EXECUTE,
        b">S",
        b"<1",
        b"<2",
        b"<E",
        b"<ZI",
        b"<1",
        b"<2",
        b"<CSELECT 1\0",
        b"<ZI",
    ]);
    assert_eq!(log[3..], ["skipped Failed", "a Failed", "b Done { rows: 1 }"]);
    assert!(session.is_drained());
}

#[test]
fn nothing_is_gated_between_an_error_and_sync() {
    let (session, log) = play(&[b">P\0a\0\0\0", b"<E", BIND, EXECUTE, b">S", b"<ZI"]);
    assert_eq!(log, [""; 0]);
    assert!(session.is_drained());
}

#[test]
fn a_refused_parse_leaves_the_earlier_statement() {
    let (_, log) = play(&[b">Ps\0a\0\0\0", b">S", b"<1", b"<ZI", b">Ps\0b\0\0\0", b">S", b"<E", b"<ZI", BIND_S]);
    assert_eq!(log, ["gate a"]);
}

#[test]
fn deallocate_all_forgets_names() {
    let (_, log) = play(&[b">Ps\0a\0\0\0", b">S", b"<1", b"<ZI", b">Qx\0", b"<CDEALLOCATE ALL\0", b"<ZI", BIND_S]);
    assert_eq!(log.last().unwrap(), "gate named s");
}

#[test]
fn sync_during_copy_in_gets_no_answer() {
    let start: [&[u8]; 4] = [b">P\0copy\0\0\0", BIND, EXECUTE, b">S"];
    let waiting: &[&[u8]] = &[b"<1", b"<2", b"<G", b">d1\n", b">S", b">c", b">S", b"<CCOPY 1\0", b"<ZI"];
    let eager: &[&[u8]] = &[b">d1\n", b">c", b">S", b"<1", b"<2", b"<G", b"<CCOPY 1\0", b"<ZI"];
    for rest in [waiting, eager] {
        let (session, log) = play(&[&start, rest].concat());
        assert_eq!(log, ["gate copy", "copy Done { rows: 1 }"]);
        assert!(session.is_drained());
    }
}

#[test]
fn a_latin1_query_is_reported_and_still_tracked() {
    let (session, log) = play(&[b">Qselect '\xe9'\0"]);
    assert_eq!(log, ["unread"]);
    assert!(!session.is_drained());
}

proptest! {
    #[test]
    fn after_any_frames_enough_ready_messages_drain_the_session(
        frames in prop::collection::vec((any::<bool>(), prop::sample::select(&b"QPBEDCSFHdcf123TtnIsGZ"[..]), prop::collection::vec(0..3u8, 0..12)), 0..60),
    ) {
        let mut lines: Vec<Vec<u8>> = frames.iter().map(|(up, tag, body)| [&[if *up { b'>' } else { b'<' }, *tag], &body[..]].concat()).collect();
        lines.extend(vec![b"<ZI".to_vec(); frames.len()]);
        let (session, _) = play(&lines.iter().map(Vec::as_slice).collect::<Vec<_>>());
        prop_assert!(session.is_drained());
    }
}

#[test]
fn a_suspended_portal_has_changed_the_rows_that_it_returned() {
    let (_, log) = play(&[b">P\0a\0\0\0", BIND, b">E\0\0\0\0\x01", b">S", b"<1", b"<2", b"<s", b"<ZI"]);
    assert_eq!(log, ["gate a", "a Done { rows: 1 }"]);
}

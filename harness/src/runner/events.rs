//! Follows test processes as they run, so that traffic can be tied to tests.
//!
//! A process reports that a test has begun before the test sends any traffic. [`TestEvents`] reads all pending reports
//! each time that it is asked, so its answer is exact, and no test ever has to wait.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cotenant_proxy::Peer;
use cotenant_scenarios::{Activity, Progress, Site, SleepEvent, Span, TestTracker, Tests};
use parking_lot::Mutex;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::history::History;
use super::message::{Dialect, Hello, Message, Transcript};
use super::names::KnownNames;
use super::running_tests::RunningTests;
use super::{Fixture, Functions, Results, go, libtest};
use crate::support::procfs;

/// Output without line ends is passed on in pieces of this size.
const LONGEST_LINE: usize = 1 << 20;

/// A test's progress may be this old. Which tests are running is always read anew.
const FRESH: Duration = Duration::from_millis(1);

pub struct TestEvents(Mutex<State>);

struct State {
    listener: UnixListener,
    /// Connections whose first line has not arrived yet.
    greeting: Vec<UnixStream>,
    sources: Vec<Source>,
    /// By connection, the test process that made it.
    owners: HashMap<u64, Option<i32>>,
    /// By connection, the name of the process that made it, if that belongs to no test.
    outside_processes: HashMap<u64, Option<Arc<str>>>,
    /// By connection, whether a process made it whose functions no hook tells of.
    of_other_process: Option<HashMap<u64, bool>>,
    history: History,
    /// Of each process that has reported, whether it can run tests in a given order.
    heard: Vec<bool>,
    reports_sleeps: bool,
    may_hide_broken_files: bool,
    /// The highest id of a connection that has been asked about.
    newest_peer: u64,
    /// How many times a hook has been asked for a site.
    questions: u64,
    buffer: Box<[u8]>,
    read_at: Instant,
}

/// A test process that reports its tests.
struct Source {
    pid: i32,
    /// The one that last slept.
    thread: Option<i32>,
    reports_sleeps: bool,
    serves_all: bool,
    marks_bodies: bool,
    tells_sites: bool,
    takes_order: bool,
    reports_broken_files: bool,
    /// Where it last sent from, if it says so unasked.
    sent_from: Option<Site>,
    input: File,
    unread: Vec<u8>,
    transcript: Option<Relayed>,
    running: RunningTests,
}

struct Relayed {
    transcript: Box<dyn Transcript>,
    /// To a thread that passes the output on. A write could block, since its reader may be waiting for cotenant.
    onward: mpsc::Sender<Vec<u8>>,
}

impl TestEvents {
    pub(super) fn open(socket: &Path) -> io::Result<Arc<Self>> {
        let _ = std::fs::remove_file(socket);
        let listener = UnixListener::bind(socket)?;
        listener.set_nonblocking(true)?;
        let buffer = vec![0; 64 << 10].into();
        Ok(Arc::new(Self(Mutex::new(State {
            listener,
            greeting: vec![],
            sources: vec![],
            owners: HashMap::new(),
            outside_processes: HashMap::new(),
            of_other_process: None,
            history: History::default(),
            heard: vec![],
            reports_sleeps: false,
            may_hide_broken_files: false,
            newest_peer: 0,
            questions: 0,
            buffer,
            read_at: Instant::now(),
        }))))
    }

    /// Accepts new processes and reads from all. It must be called often while the command runs.
    pub fn poll(&self) {
        let state = &mut *self.0.lock();
        state.admit();
        state.read();
    }

    /// The tests that are running, and for how long.
    pub fn running(&self) -> Vec<(String, Duration)> {
        self.0
            .lock()
            .sources
            .iter()
            .flat_map(|source| source.running.running())
            .map(|(test, time)| (test.into(), time))
            .collect()
    }

    /// Whether any runner has reported, even that it had no tests.
    pub fn was_heard(&self) -> bool {
        !self.0.lock().heard.is_empty()
    }

    /// Whether one process ran all the tests, and can run them in a given order.
    pub fn takes_order(&self) -> bool {
        self.0.lock().heard == [true]
    }

    /// Whether the results would show code that failed to load or to build.
    pub fn shows_broken_files(&self) -> bool {
        self.was_heard() && !self.0.lock().may_hide_broken_files
    }

    /// Whether any runner's hook reports sleeps.
    pub fn reports_sleeps(&self) -> bool {
        self.0.lock().reports_sleeps
    }

    pub fn finished(&self) -> usize {
        self.0.lock().history.results.len()
    }

    pub fn results(&self) -> Results {
        self.0.lock().history.results.clone()
    }

    /// The tests that have failed and have yet to finish.
    pub fn unfinished_failures(&self) -> Results {
        self.0.lock().sources.iter().flat_map(|source| source.running.failures()).collect()
    }

    /// Whether a running test may still pass.
    pub fn has_undecided(&self) -> bool {
        self.0.lock().sources.iter().any(|source| source.running.has_undecided())
    }

    /// From now on, tests are known by these names, which they had in the rehearsal.
    pub fn expect_names(&self, rehearsed: &[String]) {
        self.0.lock().history.names = KnownNames::new(rehearsed);
    }

    pub fn stable_names(&self) -> BTreeMap<String, String> {
        self.0.lock().history.names.stable.clone()
    }

    pub fn sleeps(&self) -> HashMap<String, Vec<SleepEvent>> {
        self.0.lock().history.sleeps.clone()
    }

    /// From now on, it finds out which connections are not a runner's own. That takes a moment for each.
    pub(super) fn note_other_processes(&self) {
        self.0.lock().of_other_process = Some(HashMap::new());
    }

    pub fn functions(&self) -> Functions {
        self.0.lock().history.functions.clone()
    }

    pub fn fixtures(&self) -> BTreeMap<String, Vec<(Fixture, Span)>> {
        self.0.lock().history.fixtures.clone()
    }
}

impl TestTracker for TestEvents {
    fn progress(&self, test: &str) -> Progress {
        let state = &mut *self.0.lock();
        if state.read_at.elapsed() > FRESH {
            state.read();
        }
        state.history.progress.get(test).copied().unwrap_or_default()
    }

    fn is_running(&self, test: &str) -> bool {
        self.0.lock().sources.iter().any(|source| source.runs(test))
    }

    fn sleep_events(&self, test: &str, skipped: usize) -> Vec<SleepEvent> {
        let state = &mut *self.0.lock();
        state.read();
        state.history.sleeps.get(test).and_then(|events| events.get(skipped..)).unwrap_or_default().into()
    }

    fn waits(&self, test: &str) -> Option<usize> {
        let State { sources, history, .. } = &*self.0.lock();
        let is_told = sources.iter().any(|source| source.reports_sleeps && source.runs(test));
        is_told.then(|| history.ticks + history.sleeps.get(test).map_or(0, Vec::len))
    }

    fn activity(&self, test: &str) -> Activity {
        let runs_it = |source: &&Source| source.runs(test);
        let sources = &self.0.lock().sources;
        let mut activity =
            sources.iter().find(runs_it).map(|it| procfs::activity(it.pid, it.thread)).unwrap_or_default();
        // A test that waits for its browser or its web server is not yet waiting for the database.
        let mut helpers = sources.iter().filter(|source| source.serves_all).flat_map(|it| procfs::family(it.pid));
        activity.is_running = activity.is_running || helpers.any(procfs::is_running);
        activity
    }

    fn threads(&self, test: &str) -> usize {
        let pid = self.0.lock().sources.iter().find(|source| source.runs(test)).map(|source| source.pid);
        pid.map_or(0, procfs::threads)
    }

    fn is_setting_up(&self, test: &str) -> bool {
        let State { sources, history, .. } = &*self.0.lock();
        let is_in_body = history.progress.get(test).is_some_and(|progress| progress.in_body);
        history.is_in_set_up(test) || (!is_in_body && sources.iter().any(|it| it.marks_bodies && it.runs(test)))
    }

    fn is_in_shared_fixture(&self, test: &str) -> bool {
        self.0.lock().history.is_in_shared_fixture(test)
    }

    fn ask_for_site(&self, test: &str, peer: &Peer) -> Option<u64> {
        let state = &mut *self.0.lock();
        state.read();
        let State { sources, questions, history, .. } = state;
        *questions += 1;
        let told =
            |it: &Source| it.sent_from.clone().filter(|_| it.runs(test) && !procfs::is_another(peer.origin, it.pid));
        if let Some(site) = sources.iter().find_map(told) {
            history.sites.insert(*questions, site);
            return Some(*questions);
        }
        let source = sources.iter_mut().find(|source| source.tells_sites && source.runs(test))?;
        source.input.write_all(format!("{questions}\n").as_bytes()).ok().map(|()| *questions)
    }

    fn site(&self, question: u64) -> Option<Site> {
        let state = &mut *self.0.lock();
        state.read();
        state.history.sites.remove(&question)
    }

    fn stranger(&self, peer: &Peer) -> Option<Arc<str>> {
        let state = &mut *self.0.lock();
        // Until a runner has connected, any process may turn out to be one.
        state.sources.first()?;
        let runners = || state.sources.iter().map(|source| source.pid).collect::<Vec<_>>();
        state
            .outside_processes
            .entry(peer.id)
            .or_insert_with(|| procfs::outside_process(peer.origin, &runners()).map(Arc::from))
            .clone()
    }

    fn tests(&self, peer: &Peer) -> Tests {
        let state = &mut *self.0.lock();
        // A process connects here before its tests connect to anything, unless they use the connection of its set-up.
        if peer.id > state.newest_peer || !state.greeting.is_empty() || state.sources.is_empty() {
            state.newest_peer = state.newest_peer.max(peer.id);
            state.admit();
        }
        state.read();
        state.note_untold(peer);
        if let [only] = &state.sources[..] {
            return only.running.active.clone();
        }
        if state.sources.is_empty() {
            return Tests::default();
        }
        // The newest first: a worker is also a descendant of the process that started it.
        let pids = || {
            state.sources.iter().rev().filter(|source| !source.serves_all).map(|source| source.pid).collect::<Vec<_>>()
        };
        let owner = *state.owners.entry(peer.id).or_insert_with(|| procfs::among(peer.origin, &pids()));
        let suspects = state.sources.iter().filter(|source| owner.is_none_or(|pid| pid == source.pid));
        suspects.flat_map(|source| source.running.active.iter().cloned()).collect()
    }
}

impl State {
    fn note_untold(&mut self, peer: &Peer) {
        let Self { of_other_process: Some(of_other_process), sources, history, .. } = self else { return };
        let is_other = || sources.iter().all(|source| procfs::is_another(peer.origin, source.pid));
        if !sources.is_empty() && *of_other_process.entry(peer.id).or_insert_with(is_other) {
            sources.iter().for_each(|source| history.functions.add_untold(&source.running.active));
        }
    }

    fn admit(&mut self) {
        while let Ok((stream, _)) = self.listener.accept() {
            self.greeting.push(stream);
        }
        self.greeting.retain(|stream| match Source::greet(stream) {
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
            Ok(source) => {
                self.reports_sleeps |= source.reports_sleeps;
                self.may_hide_broken_files |= !source.reports_broken_files;
                self.heard.push(source.takes_order);
                self.sources.push(source);
                false
            }
        });
    }

    fn read(&mut self) {
        self.read_at = Instant::now();
        self.sources.retain_mut(|source| {
            let is_open = source.read(&mut self.buffer, &mut self.history);
            if !is_open {
                source.running.close(&mut self.history.results);
            }
            is_open
        });
    }
}

impl Source {
    fn runs(&self, test: &str) -> bool {
        self.running.active.iter().any(|active| active == test)
    }

    fn greet(stream: &UnixStream) -> io::Result<Self> {
        let mut line = [0; 8 << 10];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = recvmsg(stream, &mut [IoSliceMut::new(&mut line)], &mut ancillary, RecvFlags::DONTWAIT)?;
        let line = &line[..received.bytes];
        let (hello, unread) = line.split_at(memchr::memchr(b'\n', line).map_or(0, |end| end + 1));
        let hello: Hello = serde_json::from_slice(hello).map_err(io::Error::other)?;
        let passed = ancillary.drain().filter_map(|message| {
            if let RecvAncillaryMessage::ScmRights(rights) = message { Some(rights) } else { None }
        });
        // The descriptors arrive without close-on-exec, and their clones have it.
        let mut passed = passed.flatten().map(|descriptor| descriptor.try_clone());
        let (input, transcript) = match (hello.dialect, passed.next(), passed.next()) {
            (Some(dialect), Some(input), Some(output)) => {
                let (onward, pieces) = mpsc::channel::<Vec<u8>>();
                let mut output = File::from(output?);
                let caller = stream.try_clone()?;
                std::thread::spawn(move || {
                    let _ = pieces.iter().try_for_each(|piece| output.write_all(&piece));
                    drop(caller);
                });
                (input?, Some(Relayed { transcript: transcript_of(dialect), onward }))
            }
            _ => (OwnedFd::from(stream.try_clone()?), None),
        };
        rustix::io::ioctl_fionbio(&input, true)?;
        Ok(Self {
            pid: hello.pid,
            thread: None,
            reports_sleeps: hello.reports_sleeps,
            serves_all: hello.serves_all,
            marks_bodies: hello.marks_bodies,
            tells_sites: hello.tells_sites,
            takes_order: hello.takes_order,
            reports_broken_files: hello.reports_broken_files,
            sent_from: None,
            input: input.into(),
            unread: unread.into(),
            transcript,
            running: RunningTests::default(),
        })
    }

    /// Handles all that can be read now, and returns whether the input is still open.
    fn read(&mut self, buffer: &mut [u8], history: &mut History) -> bool {
        loop {
            let count = match self.input.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => Some(other.unwrap_or(0)),
            };
            self.unread.extend(&buffer[..count.unwrap_or(0)]);
            let whole_lines = memchr::memrchr(b'\n', &self.unread).map_or(0, |end| end + 1);
            let ready =
                if count == Some(0) || self.unread.len() > LONGEST_LINE { self.unread.len() } else { whole_lines };
            for line in self.unread[..ready].split_inclusive(|&byte| byte == b'\n') {
                let message = match &mut self.transcript {
                    Some(Relayed { transcript, onward }) => {
                        let mut shown = vec![];
                        let message = transcript.line(line, &mut shown);
                        let _ = onward.send(shown);
                        message
                    }
                    None => serde_json::from_slice(line).ok(),
                };
                let Some(mut message) = message else { continue };
                match &message {
                    Message::Sleep { thread: Some(thread), .. } => self.thread = Some(*thread),
                    Message::Sending(site) => self.sent_from = Some(Site { is_of_latest: true, ..site.clone() }),
                    _ => {}
                }
                history.note(&mut message, &self.running.active);
                self.running.handle(message, &mut history.results);
            }
            self.unread.drain(..ready);
            if count.is_none_or(|count| count == 0) {
                return count.is_none();
            }
        }
    }
}

pub fn transcript_of(dialect: Dialect) -> Box<dyn Transcript> {
    match dialect {
        Dialect::Go(package) => Box::new(go::Output::new(package)),
        Dialect::Libtest(binary) => Box::new(libtest::Output::new(binary)),
    }
}

#[cfg(test)]
mod tests {
    use cotenant_proxy::Origin;

    use super::*;

    #[test]
    fn a_runners_first_test_is_known_on_a_connection_that_is_older_than_the_runners_line() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("feed");
        let (events, peer) = (TestEvents::open(&socket).unwrap(), Peer { id: 1, origin: Origin::Unknown });
        assert!(events.tests(&peer).is_empty());
        let mut line = UnixStream::connect(&socket).unwrap();
        line.write_all(b"{\"pid\": 1}\n{\"start\": {\"test\": \"first\"}}\n").unwrap();
        assert_eq!(&events.tests(&peer)[..], ["first"]);
    }
}

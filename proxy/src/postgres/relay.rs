//! Moves one connection's bytes in both directions.
//!
//! Each direction reads again only after it has written what it read, which bounds memory and
//! passes back-pressure through.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, watch};

use super::cancel::{Latch, Registry};
use super::frames::{Frame, Frames, message, take_string};
use super::session::{Request, Session};
use super::side_channel::{Answer, Heard, Query, SUBSTITUTE};
use super::startup::{Startup, dial, refusal};
use super::{Action, Client, Hold, Route, SideChannel, Tap, binding};
use crate::BoxFuture;
use crate::net::Upstream;
use crate::net::listeners::{Accepted, MOST_CONNECTIONS};
use crate::socket::{Reader, Socket, Writer, send, send_at_once};
use crate::tls::{Acceptor, TlsError};

const FLUSH: &[u8] = b"H\0\0\0\x04";
const LONGEST_OPEN_BATCH: Duration = Duration::from_secs(1);
const LARGEST_REORDERED: usize = 8 << 20;

/// What the connections of one proxy share.
pub(super) struct Shared {
    pub server: Upstream,
    pub acceptor: Option<Acceptor>,
    pub cancels: Registry,
}

pub(super) async fn serve(accepted: Accepted<dyn Tap>, shared: Arc<Shared>) {
    let tap = accepted.tap.clone();
    if let Err(error) = connect(accepted, shared).await
        && TlsError::is_cause_of(&error)
    {
        tap.note(error.to_string());
    }
}

async fn connect(
    Accepted { socket, peer, tap, is_one_too_many }: Accepted<dyn Tap>,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let (mut startup, mut client) = Startup::read(socket, shared.acceptor.as_ref()).await?;
    let database = startup.database();
    if let Some(key) = startup.cancel_key() {
        shared.cancels.release(key).await;
    } else {
        match tap.route(&database, startup.is_replication()) {
            Route::AsAsked => {}
            Route::To(other) => startup = startup.for_database(&other),
            Route::Refused(reason) => return send(&mut client.writer, &refusal(&reason)).await,
        }
    }
    let dialled = if is_one_too_many {
        Err(format!("the proxy has reached its limit of {MOST_CONNECTIONS} connections"))
    } else {
        let dialled = dial(&shared.server.on_behalf_of(&client)).await;
        dialled.map_err(|error| format!("cannot reach Postgres at {}: {error}", shared.server.endpoint))
    };
    let mut server = match dialled {
        Ok(server) => server,
        Err(reason) => {
            tap.fault(reason.clone());
            return send(&mut client.writer, &refusal(&reason)).await;
        }
    };
    send(&mut server.writer, &startup.0).await?;
    let is_bound_alike =
        client.is_encrypted && shared.acceptor.as_ref().is_some_and(|own| own.shows(server.certificate.as_ref()));
    if server.is_encrypted && !is_bound_alike && startup.cancel_key().is_none() {
        binding::bridge(&mut client, &mut server).await?;
    }
    if startup.cancel_key().is_some() || startup.is_replication() {
        return tokio::io::copy_bidirectional(&mut client.into_stream(), &mut server.into_stream()).await.map(drop);
    }
    let mut session = Session::new(tap.open(Client { peer, database }));
    if let Some(hold) = session.opening() {
        hold.await;
    }
    relay(client, server, session, shared).await
}

pub(super) async fn relay(
    mut client: Socket,
    mut server: Socket,
    session: Session,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let only_watches = session.only_watches();
    let relay = Relay {
        state: Mutex::new(State { session, answer: None, in_rows: false, fatal: None }),
        settled: Notify::new(),
        client_left: watch::Sender::new(false),
        is_cut: watch::Sender::new(false),
        latch: Arc::default(),
        shared,
    };
    let requests = async {
        let _ = match only_watches {
            true => relay.watched_requests(&mut client.reader, &mut server.writer).await,
            false => relay.requests(&mut client.reader, &mut server.writer).await,
        };
        relay.client_left.send_replace(true);
        let _ = server.writer.shutdown().await;
        // A client that has half-closed still gets its replies.
        std::future::pending::<()>().await;
    };
    tokio::select! {
        biased;
        _ = relay.replies(&mut server.reader, &mut client.writer) => {}
        () = requests => {}
        () = relay.end_of_cut() => {}
    }
    let fatal = relay.state.lock().fatal.take();
    if let Some(fatal) = fatal {
        send(&mut client.writer, &fatal).await?;
    }
    client.writer.shutdown().await
}

struct Relay {
    state: Mutex<State>,
    /// Woken when the server owes no more replies.
    settled: Notify,
    client_left: watch::Sender<bool>,
    /// The client gets no more replies, and loses its connection once the server has done what it was sent.
    is_cut: watch::Sender<bool>,
    latch: Arc<Latch>,
    shared: Arc<Shared>,
}

struct State {
    session: Session,
    /// Set while the server is answering a side channel's query, and not the client.
    answer: Option<Answer>,
    /// The latest reply was a row for the client.
    in_rows: bool,
    /// The error that answers the client's latest request. No later request is sent either.
    fatal: Option<Vec<u8>>,
}

/// What is run in place of a held statement.
enum Substitute {
    Query(String),
    Prepared,
}

impl Substitute {
    /// The message to send, given the body of the held one.
    fn in_place_of(self, mut body: &[u8]) -> Option<Vec<u8>> {
        Some(match self {
            Self::Query(sql) => message(b'Q', &[sql.as_bytes(), b"\0"].concat()),
            Self::Prepared => {
                let (portal, _) = (take_string(&mut body)?, take_string(&mut body)?);
                message(b'B', &[portal, b"\0", SUBSTITUTE.as_bytes(), b"\0", body].concat())
            }
        })
    }
}

impl State {
    fn is_settled(&self) -> bool {
        self.session.is_drained() && self.answer.is_none()
    }
}

impl Relay {
    async fn requests(&self, client: &mut Reader, server: &mut Writer) -> io::Result<()> {
        let mut frames = Frames::default();
        while client.read_buf(frames.space()).await? > 0 {
            let mut held = false;
            while let Some((request, hold)) = self.scan_to_hold(&mut frames) {
                send(server, frames.before_latest()).await?;
                frames.forwarded(frames.before_latest().len());
                let substitute = self.wait_for(hold, &request, server).await?;
                self.state.lock().session.send(request);
                if let Some(message) = substitute.and_then(|it| it.in_place_of(frames.latest_body())) {
                    frames.cut_latest();
                    send(server, &message).await?;
                }
                held = true;
            }
            if self.state.lock().fatal.is_some() {
                // The server then answers what it has, and closes.
                return send(server, &[frames.before_latest(), FLUSH].concat()).await;
            }
            send(server, frames.scanned()).await?;
            frames.forwarded(frames.scanned().len());
            if held {
                self.latch.flow();
            }
        }
        send(server, frames.all()).await
    }

    /// The server works on a request while the tap reads it. Nothing waits in between, so no reply is read meanwhile.
    async fn watched_requests(&self, client: &mut Reader, server: &mut Writer) -> io::Result<()> {
        let mut frames = Frames::default();
        let mut sent = 0;
        while client.read_buf(frames.space()).await? > 0 {
            sent += send_at_once(server, &frames.all()[sent..]).await?;
            {
                let session = &mut self.state.lock().session;
                while let Some(frame) = frames.next(|tag| session.wanted_of_request(tag)) {
                    let (request, _) = session.request(frame);
                    session.send(request);
                }
            }
            send(server, &frames.all()[sent..]).await?;
            frames.forwarded(frames.scanned().len());
            sent = frames.all().len();
        }
        Ok(())
    }

    /// Scans requests up to the first that is to be held, and returns it. It also stops at one that is refused.
    fn scan_to_hold(&self, frames: &mut Frames) -> Option<(Request, Hold)> {
        let State { session, fatal, .. } = &mut *self.state.lock();
        while let Some(frame) = frames.next(|tag| session.wanted_of_request(tag)) {
            match session.request(frame) {
                (request, Action::Forward) => session.send(request),
                (request, Action::Hold(hold)) => return Some((request, hold)),
                (_, Action::Refuse(reason)) => {
                    *fatal = Some(refusal(&reason));
                    break;
                }
            }
        }
        None
    }

    async fn wait_for(&self, hold: Hold, held: &Request, server: &mut Writer) -> io::Result<Option<Substitute>> {
        // The server keeps its replies to a batch until it is told to send them.
        let unflushed = {
            let session = &self.state.lock().session;
            session.in_batch() && !session.is_drained()
        };
        if unflushed {
            send(server, FLUSH).await?;
        }
        self.settle().await;

        let (questions, mut asked) = mpsc::channel(1);
        let side_channel = {
            let session = &self.state.lock().session;
            SideChannel {
                questions,
                transaction: session.transaction(),
                is_in_batch: session.in_batch(),
                preparing_backend: session.preparing_backend(),
                held: held.whole_statement().cloned(),
            }
        };
        let mut work = hold(side_channel);
        let mut substitute = None;
        loop {
            let question = tokio::select! {
                () = &mut work => return Ok(substitute),
                () = self.latch.hold() => return Ok(None),
                Some(question) = asked.recv() => question,
            };
            let messages = {
                let mut state = self.state.lock();
                match &question.query {
                    // An earlier question has failed the client's batch, and the server would never answer this one.
                    query if state.session.is_discarding() && !matches!(query, Query::Cut { .. } | Query::Fatal(_)) => {
                        continue;
                    }
                    Query::EndOfBatch => state.session.end_batch(),
                    Query::Substitute(sql, held) if held.bind.is_empty() => {
                        substitute = Some(Substitute::Query(sql.clone()));
                        question.skip();
                        continue;
                    }
                    // After a Sync, a pooler could send the Bind to another backend.
                    Query::Substitute(..) => {
                        substitute = Some(Substitute::Prepared);
                        state.session.begin_batch();
                    }
                    Query::Failing(sql) if held.is_simple_query() => {
                        substitute = Some(Substitute::Query(sql.clone()));
                        question.skip();
                        continue;
                    }
                    // The server then discards the rest of the client's batch.
                    Query::Failing(_) => state.session.begin_batch(),
                    Query::Fatal(error) => {
                        state.fatal = Some(error.clone());
                        return Err(io::ErrorKind::ConnectionAborted.into());
                    }
                    Query::Cut { is_applied } => {
                        self.is_cut.send_replace(true);
                        if !is_applied {
                            return Err(io::ErrorKind::ConnectionAborted.into());
                        }
                        question.skip();
                        continue;
                    }
                    Query::Plain(..) | Query::LikeHeld(..) => {}
                }
                let (messages, answer) = question.encode(state.session.in_batch())?;
                state.answer = Some(answer);
                messages
            };
            send(server, &messages).await?;
            self.settle().await;
        }
    }

    async fn settle(&self) {
        loop {
            let settled = self.settled.notified();
            if self.state.lock().is_settled() {
                return;
            }
            settled.await;
        }
    }

    async fn replies(&self, server: &mut Reader, client: &mut Writer) -> io::Result<()> {
        let mut frames = Frames::default();
        while server.read_buf(frames.space()).await? > 0 {
            if *self.is_cut.borrow() {
                while self.scan_replies(&mut frames).is_some() {}
                frames.forwarded(frames.scanned().len());
                continue;
            }
            while let Some(delay) = self.scan_replies(&mut frames) {
                send(client, frames.before_latest()).await?;
                frames.forwarded(frames.before_latest().len());
                // A client that is closing waits for the end of the stream, which is behind that reply.
                let mut client_left = self.client_left.subscribe();
                tokio::select! {
                    () = delay => {}
                    _ = client_left.wait_for(|has_left| *has_left) => {}
                }
            }
            send(client, frames.scanned()).await?;
            frames.forwarded(frames.scanned().len());
        }
        if *self.is_cut.borrow() { Ok(()) } else { send(client, frames.all()).await }
    }

    /// A client may wait for a reply before it ends its batch, and then the statement never runs to its commit.
    async fn end_of_cut(&self) {
        let _ = self.is_cut.subscribe().wait_for(|is_cut| *is_cut).await;
        loop {
            let is_woken = tokio::time::timeout(LONGEST_OPEN_BATCH, self.settled.notified()).await.is_ok();
            let state = self.state.lock();
            if state.is_settled() && !(is_woken && state.session.in_batch()) {
                return;
            }
        }
    }

    /// Stops at a reply that is to be held.
    fn scan_replies(&self, frames: &mut Frames) -> Option<BoxFuture<'static, ()>> {
        let state = &mut *self.state.lock();
        while let Some(frame) =
            frames.next(|tag| if state.answer.is_some() { usize::MAX } else { state.session.wanted_of_reply(tag) })
        {
            let was_in_rows = std::mem::replace(&mut state.in_rows, frame.tag == b'D' && state.answer.is_none());
            if state.in_rows {
                if !was_in_rows && state.session.gathers_rows() {
                    frames.keep_from_latest();
                }
                continue;
            }
            let (tag, truncated) = (frame.tag, frame.truncated);
            if frames.kept().is_some() {
                state.session.reorder(Some(frames.release()).filter(|rows| rows.len() <= LARGEST_REORDERED));
            }
            let frame = Frame { tag, truncated, body: frames.latest_body() };
            match state.answer.as_mut().map(|answer| answer.hear(frame)) {
                None if frame.tag == b'K' => {
                    self.shared.cancels.register(frame.body, &self.latch);
                    state.session.reply(frame);
                }
                None if let Some(delay) = state.session.reply_or_hold(frame) => {
                    // A request that is waiting its turn need not wait for the client to hear of this one.
                    self.settled.notify_waiters();
                    return Some(delay);
                }
                None => {}
                Some(Heard::Unrelated) => {}
                Some(Heard::Part) => frames.cut_latest(),
                Some(Heard::End) => {
                    frames.cut_latest();
                    if let Some(answer) = state.answer.take() {
                        answer.deliver();
                    }
                }
                Some(Heard::BatchFailed) => {
                    state.answer = None;
                    state.session.batch_failed();
                }
            }
        }
        if frames.kept().is_some_and(|size| size > LARGEST_REORDERED) {
            frames.release();
            state.session.reorder(None);
        }
        if state.is_settled() {
            self.settled.notify_waiters();
        }
        None
    }
}

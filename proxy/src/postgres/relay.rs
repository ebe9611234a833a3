//! Moves one connection's bytes in both directions.
//!
//! Each direction reads again only after it has written what it read, which bounds memory and
//! passes back-pressure through.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};

use super::aside::{Answer, Heard};
use super::cancel::{Latch, Registry};
use super::frames::{Frame, Frames};
use super::session::{Request, Session};
use super::startup::{Startup, refusal};
use super::{Aside, Client, Hold, Tap};
use crate::net::{Reader, Socket, Writer};
use crate::{BoxFuture, Endpoint, Peer};

const FLUSH: &[u8] = b"H\0\0\0\x04";
const LARGEST_REORDERED: usize = 8 << 20;

pub(super) struct Upstream {
    pub server: Endpoint,
    pub cancels: Registry,
}

pub(super) async fn serve(mut client: Socket, peer: Peer, tap: Arc<dyn Tap>, upstream: Arc<Upstream>) {
    let Ok(startup) = Startup::read(&mut client).await else { return };
    if let Some(key) = startup.cancel_key() {
        upstream.cancels.release(key).await;
    }
    let mut server = match upstream.server.connect().await {
        Ok(server) => server,
        Err(error) => {
            let reason = format!("cannot reach Postgres at {}: {error}", upstream.server);
            let _ = client.writer.write_all(&refusal(&reason)).await;
            return tap.fault(reason);
        }
    };
    if server.writer.write_all(&startup.0).await.is_err() {
        return;
    }
    if startup.cancel_key().is_some() || startup.is_replication() {
        let mut client = tokio::io::join(client.reader, client.writer);
        let _ = tokio::io::copy_bidirectional(&mut client, &mut tokio::io::join(server.reader, server.writer)).await;
        return;
    }
    let session = Session::new(tap.open(Client { peer, database: startup.database() }));
    let relay = Relay {
        state: Mutex::new(State { session, answer: None, in_rows: false }),
        settled: Notify::new(),
        latch: Arc::default(),
        upstream,
    };
    let requests = async {
        let _ = relay.requests(&mut client.reader, &mut server.writer).await;
        let _ = server.writer.shutdown().await;
        // A client that has half-closed still gets its replies.
        std::future::pending::<()>().await;
    };
    tokio::select! {
        biased;
        _ = relay.replies(&mut server.reader, &mut client.writer) => {}
        () = requests => {}
    }
}

struct Relay {
    state: Mutex<State>,
    /// Woken when the server owes no more replies.
    settled: Notify,
    latch: Arc<Latch>,
    upstream: Arc<Upstream>,
}

struct State {
    session: Session,
    /// Set while the server's replies are to an aside.
    answer: Option<Answer>,
    /// The latest reply was a row for the client.
    in_rows: bool,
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
                server.write_all(frames.before_latest()).await?;
                frames.forwarded(frames.before_latest().len());
                self.wait_for(hold, server).await?;
                self.state.lock().session.send(request);
                held = true;
            }
            server.write_all(frames.scanned()).await?;
            frames.forwarded(frames.scanned().len());
            if held {
                self.latch.flow();
            }
        }
        server.write_all(frames.all()).await
    }

    fn scan_to_hold(&self, frames: &mut Frames) -> Option<(Request, Hold)> {
        let session = &mut self.state.lock().session;
        while let Some(frame) = frames.next(|tag| session.wanted_of_request(tag)) {
            match session.request(frame) {
                (request, Some(hold)) => return Some((request, hold)),
                (request, None) => session.send(request),
            }
        }
        None
    }

    async fn wait_for(&self, hold: Hold, server: &mut Writer) -> io::Result<()> {
        // The server keeps its replies to a batch until it is told to send them.
        let unflushed = {
            let session = &self.state.lock().session;
            session.in_batch() && !session.is_drained()
        };
        if unflushed {
            server.write_all(FLUSH).await?;
        }
        self.settle().await;

        let (questions, mut asked) = mpsc::channel(1);
        let transaction = self.state.lock().session.transaction();
        let mut work = hold(Aside { questions, transaction });
        loop {
            let question = tokio::select! {
                () = &mut work => return Ok(()),
                () = self.latch.hold() => return Ok(()),
                Some(question) = asked.recv() => question,
            };
            let messages = {
                let mut state = self.state.lock();
                let (messages, answer) = question.encode(state.session.in_batch())?;
                state.answer = Some(answer);
                messages
            };
            server.write_all(&messages).await?;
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
            while let Some(delay) = self.scan_replies(&mut frames) {
                client.write_all(frames.before_latest()).await?;
                frames.forwarded(frames.before_latest().len());
                delay.await;
            }
            client.write_all(frames.scanned()).await?;
            frames.forwarded(frames.scanned().len());
        }
        client.write_all(frames.all()).await
    }

    /// Stops at a notification that is to be held.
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
                None if frame.tag == b'K' => self.upstream.cancels.register(frame.body, &self.latch),
                None if frame.tag == b'A'
                    && let Some(delay) = state.session.notification(frame) =>
                {
                    return Some(delay);
                }
                None => state.session.reply(frame),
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

//! A check's side of `--attach`.

pub mod rpc;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cotenant_proxy::Endpoint;
use cotenant_scenarios::{ActiveRun, UsageReport, epoch};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::isolation::fingerprint::{Fingerprints, Scopes};
use super::{Models, Topology};
use crate::address::{KafkaAddress, bindable};
use crate::settings::TOKEN_VARIABLE;
use crate::support::environment::Environment;
use crate::support::error::Failure;
use rpc::{Channel, Ending, Greeting, PROTOCOL, Request, ServeMessage};

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for a message from `serve`. It is longer than any clean-up should take.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(300);
const LONGEST_REFUSAL: u64 = 4 << 10;

pub struct Attachment {
    pub api: Endpoint,
    channel: Arc<Mutex<Channel>>,
}

/// A pass that `serve` is running. A thread answers its questions meanwhile.
pub struct RemotePass {
    pass: Arc<ActiveRun>,
    is_over: Arc<AtomicBool>,
    ending: oneshot::Receiver<Result<Ending, Failure>>,
    observations: Result<(Models, UsageReport), String>,
}

impl Attachment {
    pub async fn open(api: &str, environment: &Environment) -> Result<(Self, Topology), Failure> {
        let named = if api.starts_with("https:") {
            None
        } else {
            KafkaAddress::parse(api).ok().and_then(|mut list| list.brokers.pop())
        };
        let api = named
            .or_else(|| bindable(api).ok())
            .ok_or_else(|| Failure::Usage("--attach takes HOST:PORT, such as localhost:7683".into()))?;
        let token = environment.get(TOKEN_VARIABLE).unwrap_or_default().replace(char::is_whitespace, "");
        let address = api.to_string();
        let context = format!("cannot attach to `cotenant serve` at {api}");
        let greeted = in_a_thread(move || greet(&address, &token)).await.map_err(Failure::blocked(&context))?;
        let (channel, topology) = greeted.map_err(Failure::blocked(&context))?;
        Ok((Self { api, channel: Arc::new(Mutex::new(channel)) }, topology))
    }

    pub async fn fingerprints(&self, scopes: &Scopes) -> Result<Fingerprints, Failure> {
        let channel = self.channel.clone();
        let request = Request::Fingerprints(scopes.clone());
        let answer = in_a_thread(move || {
            let mut channel = channel.lock();
            channel.send(&request).and_then(|()| channel.receive::<Result<Fingerprints, String>>())
        });
        match answer.await {
            Ok(Ok(answer)) => answer.map_err(Failure::Blocked),
            _ => Err(Failure::Blocked(self.has_gone())),
        }
    }

    fn has_gone(&self) -> String {
        format!("`cotenant serve` at {} has gone", self.api)
    }

    pub async fn begin(&self, pass: &Arc<ActiveRun>, rehearsed: &Models) -> Result<RemotePass, Failure> {
        let spec =
            Channel::encode(&(pass.to_spec(), rehearsed)).map_err(|error| Failure::Internal(error.to_string()))?;
        let (begun, has_begun) = oneshot::channel();
        let is_over = Arc::new(AtomicBool::new(false));
        let (channel, own, over) = (self.channel.clone(), pass.clone(), is_over.clone());
        let lost = self.has_gone();
        let ending = in_a_thread(move || {
            answer_during_pass(&mut channel.lock(), &spec, &own, &over, begun).map_err(|_| Failure::Blocked(lost))?
        });
        match has_begun.await {
            Ok(()) => Ok(RemotePass {
                pass: pass.clone(),
                is_over,
                ending,
                observations: Err("the pass has not ended".into()),
            }),
            Err(_) => Err(ending
                .await
                .ok()
                .and_then(Result::err)
                .unwrap_or_else(|| Failure::Internal("a pass ended before it began".into()))),
        }
    }
}

impl RemotePass {
    pub async fn end(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        match (&mut self.ending).await {
            Ok(Ok((log, observations))) => {
                self.pass.set_log(log);
                self.observations = observations;
            }
            Ok(Err(failure)) => drop(self.pass.journal.lock().faults.insert(failure.to_string())),
            Err(_) => {}
        }
    }

    pub fn observations(self) -> Result<(Models, UsageReport), Failure> {
        self.observations.map_err(Failure::Blocked)
    }
}

/// Runs `work` on a plain thread. Unlike the runtime's blocking threads, that does not hold up an exit.
fn in_a_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (done, result) = oneshot::channel();
    std::thread::spawn(move || done.send(work()).is_ok());
    result
}

fn greet(api: &str, token: &str) -> io::Result<(Channel, Topology)> {
    let mut stream = TcpStream::connect(api)?;
    stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
    let request = format!(
        "GET /v1/attach HTTP/1.1\r\nHost: {api}\r\nAuthorization: Bearer {token}\r\nConnection: upgrade\r\nUpgrade: {PROTOCOL}\r\n\r\n"
    );
    stream.write_all(request.as_bytes())?;
    let mut reply = BufReader::new(stream);
    let head: Vec<_> =
        (&mut reply).take(LONGEST_REFUSAL).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    if head.first().is_none_or(|status| !status.starts_with("HTTP/1.1 101")) {
        let body = serde_json::Deserializer::from_reader(reply.take(LONGEST_REFUSAL))
            .into_iter::<serde_json::Value>()
            .flatten()
            .next();
        return Err(io::Error::other(
            body.as_ref().and_then(|body| body["error"].as_str()).unwrap_or("something else answers there"),
        ));
    }
    let mut channel = Channel::new(reply)?;
    let Greeting { age, topology } = channel.receive()?;
    epoch::align(age);
    channel.wait_at_most(Some(MESSAGE_TIMEOUT))?;
    Ok((channel, topology))
}

fn answer_during_pass(
    channel: &mut Channel,
    spec: &[u8],
    pass: &ActiveRun,
    is_over: &AtomicBool,
    begun: oneshot::Sender<()>,
) -> io::Result<Result<Ending, Failure>> {
    let tracker = &pass.tracker;
    let mut begun = Some(begun);
    channel.send(&Request::Pass)?;
    channel.send_encoded(spec)?;
    loop {
        match channel.receive()? {
            ServeMessage::Begun => drop(begun.take().map(|begun| begun.send(()))),
            ServeMessage::Refused { reason, is_usage: true } => {
                return Ok(Err(Failure::Usage(format!("{reason} to `cotenant serve`"))));
            }
            ServeMessage::Refused { reason, .. } => return Ok(Err(Failure::Blocked(reason))),
            ServeMessage::Tests(peer) => channel.send(&tracker.tests(&peer))?,
            ServeMessage::Progress(test) => channel.send(&tracker.progress(&test))?,
            ServeMessage::IsRunning(test) => channel.send(&tracker.is_running(&test))?,
            ServeMessage::Stranger(peer) => channel.send(&tracker.stranger(&peer))?,
            ServeMessage::IsOver(held) => {
                pass.journal.lock().held = held;
                channel.send(&is_over.load(Ordering::Relaxed))?;
            }
            ServeMessage::Ended => return channel.receive().map(Ok),
        }
    }
}

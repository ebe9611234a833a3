//! The HTTP API of `serve`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, UPGRADE};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use super::auth::Auth;
use super::controller::{ControlRequest, Switch};
use super::refusal::{Refusal, bad};
use super::status::Status;
use crate::servers::attach::rpc::PROTOCOL;

const LONGEST_BODY: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Api {
    auth: Auth,
    requests: mpsc::Sender<ControlRequest>,
    status: Arc<Status>,
}

type Reply = Response<Full<Bytes>>;

pub async fn serve(listener: TcpListener, auth: Auth, requests: mpsc::Sender<ControlRequest>, status: Arc<Status>) {
    let api = Api { auth, requests, status };
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process has probably run out of file descriptors.
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        let api = api.clone();
        let service = hyper::service::service_fn(move |request| {
            let api = api.clone();
            async move {
                Ok::<_, Infallible>(
                    api.answer(request)
                        .await
                        .unwrap_or_else(|Refusal(status, error)| reply(status, &json!({ "error": error }))),
                )
            }
        });
        tokio::spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades(),
        );
    }
}

impl Api {
    async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Refusal> {
        self.auth.admit(request.headers())?;
        let body = match (request.method(), request.uri().path()) {
            (&Method::GET, "/v1/status") => self.status.status(),
            (&Method::GET, "/v1/events") => self.status.events(after(request.uri().query())?),
            (&Method::PUT, "/v1/mode") => self.switch(request.into_body()).await?,
            (&Method::GET, "/v1/attach") => return self.attach(request),
            (method, path) => {
                let status = if ["/v1/status", "/v1/events", "/v1/mode"].contains(&path) {
                    StatusCode::METHOD_NOT_ALLOWED
                } else {
                    StatusCode::NOT_FOUND
                };
                return Err(Refusal(
                    status,
                    format!("there is no {method} {path}; there are GET /v1/status, GET /v1/events and PUT /v1/mode"),
                ));
            }
        };
        Ok(reply(StatusCode::OK, &body))
    }

    async fn switch(&self, body: Incoming) -> Result<Value, Refusal> {
        let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LONGEST_BODY).collect())
            .await
            .map_err(bad)?
            .map_err(bad)?;
        let switch: Switch = serde_json::from_slice(&body.to_bytes()).map_err(bad)?;
        self.status.check_is_free()?;
        let (done, outcome) = oneshot::channel();
        let _ = self.requests.send(ControlRequest::Switch(switch, done)).await;
        outcome.await.map_err(|_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "cotenant is stopping".into()))??;
        Ok(self.status.status())
    }

    fn attach(&self, request: Request<Incoming>) -> Result<Reply, Refusal> {
        if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
            return Err(bad(format!("only a check of the same release can attach, which is {PROTOCOL}")));
        }
        let guard = self.status.try_attach()?;
        let requests = self.requests.clone();
        tokio::spawn(async move {
            let upgraded = hyper::upgrade::on(request).await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
            requests.send(ControlRequest::Attach(upgraded.io.into_inner().into_std().ok()?, guard)).await.ok()
        });
        let mut reply = Reply::default();
        *reply.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        reply.headers_mut().extend(
            [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)].map(|(name, value)| (name, HeaderValue::from_static(value))),
        );
        Ok(reply)
    }
}

fn after(query: Option<&str>) -> Result<u64, Refusal> {
    let number = |query: &str| query.strip_prefix("after=")?.parse().ok();
    query.map_or(Some(0), number).ok_or_else(|| bad("the one parameter is `after`, the id of an event"))
}

fn reply(status: StatusCode, body: &Value) -> Reply {
    let mut reply = Reply::new(format!("{body:#}\n").into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

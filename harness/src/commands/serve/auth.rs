//! Who may use the API.

use cotenant_proxy::Endpoint;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::refusal::Refusal;
use crate::address::{is_loopback, split_host};
use crate::settings::TOKEN_VARIABLE;
use crate::support::error::Failure;

const SHORTEST_TOKEN: usize = 16;
/// A browser adds at least one of these headers to every request that a page makes.
const BROWSER_HEADERS: [&str; 4] = ["origin", "referer", "sec-fetch-site", "upgrade-insecure-requests"];

#[derive(Clone)]
pub struct Auth {
    token: Option<String>,
}

impl Auth {
    pub fn new(address: &Endpoint, token: Option<&str>) -> Result<Self, Failure> {
        match token.map(str::trim) {
            None if is_loopback(address) => Ok(Self { token: None }),
            Some(token) if token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self { token: Some(token.into()) })
            }
            _ => Err(Failure::Usage(format!(
                "the API at {address} needs a token of {SHORTEST_TOKEN} or more ASCII characters in {TOKEN_VARIABLE}, such as one from `openssl rand -hex 16`"
            ))),
        }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if BROWSER_HEADERS.iter().any(|name| headers.contains_key(*name)) {
            return Err(Refusal(StatusCode::FORBIDDEN, "requests from browsers are refused".into()));
        }
        let Some(token) = &self.token else {
            // Guards against DNS rebinding, in which a web page makes its own host name resolve to loopback.
            let host = Endpoint::Tcp { host: split_host(header(HOST)).0.into(), port: 0 };
            return is_loopback(&host)
                .then_some(())
                .ok_or(Refusal(StatusCode::FORBIDDEN, "without a token, the Host must be localhost".into()));
        };
        let given = header(AUTHORIZATION).split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let is_right = given.is_some_and(|(_, given)| given.trim().as_bytes().ct_eq(token.as_bytes()).into());
        is_right.then_some(()).ok_or_else(|| {
            Refusal(StatusCode::UNAUTHORIZED, format!("send the token of {TOKEN_VARIABLE} as `Authorization: Bearer`"))
        })
    }
}

//! A `cotenant serve`, and its API.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::{Cotenant, Database, Finished, Running, wait_until};

pub struct Serve<'a> {
    pub api: String,
    running: Option<Running<'a>>,
}

impl<'a> Serve<'a> {
    pub fn start(cotenant: &'a Cotenant, options: &str) -> Self {
        let mut running = cotenant.start(&format!("serve --api 0 {options}"), &[]);
        wait_until("it is ready", || {
            running.output().contains("Ready.") || running.child.try_wait().unwrap().is_some()
        });
        let output = running.output();
        let (_, api) = output.split_once("http://").unwrap_or_else(|| panic!("{output}"));
        Self { api: api.trim().into(), running: Some(running) }
    }

    pub fn id(&self) -> u32 {
        self.running.as_ref().unwrap().child.id()
    }

    /// `line` is a method and a path. `headers` are whole lines.
    pub fn request(&self, line: &str, headers: &str, body: &str) -> (u16, Value) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.api).unwrap(), String::new());
        let host = if headers.contains("Host:") { "" } else { "Host: localhost\r\n" };
        let request = format!(
            "{line} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap())
    }

    pub fn status(&self) -> Value {
        self.request("GET /v1/status", "", "").1
    }

    /// Returns the status.
    #[track_caller]
    pub fn switch(&self, mode: &str) -> Value {
        let body = match mode {
            "idle" | "rehearsal" => serde_json::json!({ "mode": mode }),
            scenarios => serde_json::json!({ "mode": "scenarios", "scenarios": [scenarios] }),
        };
        let (code, status) = self.request("PUT /v1/mode", "", &body.to_string());
        assert_eq!(code, 200, "{status}");
        status
    }

    pub fn proxy(&self, kind: &str) -> String {
        let status = self.status();
        status["servers"].as_array().unwrap().iter().find(|server| server["kind"] == kind).unwrap()["proxy"]
            .as_str()
            .unwrap()
            .into()
    }

    pub fn url_of(&self, database: &Database<'_>) -> String {
        database.url().replace(&format!("localhost:{}", database.server.port), &self.proxy("postgres"))
    }

    pub fn stop(mut self) -> Finished {
        let running = self.running.take().unwrap();
        running.signal("TERM");
        running.finish()
    }
}

impl Drop for Serve<'_> {
    fn drop(&mut self) {
        if let Some(mut running) = self.running.take() {
            let _ = running.child.kill();
        }
    }
}

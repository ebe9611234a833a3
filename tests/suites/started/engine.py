"""Stands in for a container engine on a Unix socket, with as much of its API as Testcontainers uses.

Every "container" is a real Postgres on this machine. Arguments: the socket's path, and the script that runs a Postgres.
"""

import json
import os
import re
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler

READY = b"database system is ready to accept connections\n"
IMAGE = {"Id": "sha256:1", "RepoTags": ["postgres:17"], "Created": "2024-01-01T00:00:00Z", "Architecture": "amd64"}
ENGINE = {"Version": "28.0.0", "ServerVersion": "28.0.0", "ApiVersion": "1.44", "Os": "linux", "Arch": "amd64"}
containers = {}


class Container:
    def __init__(self, config):
        self.id, self.config, self.server = uuid.uuid4().hex, config, None
        self.variables = dict(pair.split("=", 1) for pair in config["Env"])
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def start(self):
        user, password, database = (self.variables[f"POSTGRES_{name}"] for name in ["USER", "PASSWORD", "DB"])
        command = ["sh", sys.argv[2], str(self.port), password, ""]
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.server.stdout.readline()
        url = f"postgres://tester:{password}@127.0.0.1:{self.port}/postgres"
        statements = [f"CREATE ROLE {user} SUPERUSER LOGIN PASSWORD '{password}'", f"CREATE DATABASE {database}"]
        subprocess.run(["psql", url, "-Xq", *(f"-c{sql}" for sql in statements)], check=True)

    def stop(self):
        if self.server:
            self.server.communicate()
        self.server = None

    def details(self):
        ports = {"5432/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(self.port)}]}
        return {
            "Id": self.id,
            "Name": f"/{self.id}",
            "Config": {"Env": self.config["Env"], "Tty": False},
            "State": {"Running": bool(self.server), "Status": "running" if self.server else "exited"}
            | {"StartedAt": IMAGE["Created"], "FinishedAt": "0001-01-01T00:00:00Z", "ExitCode": 0},
            "HostConfig": {"NetworkMode": "bridge"},
            "NetworkSettings": {
                "Ports": ports,
                "Networks": {"bridge": {"IPAddress": "127.0.0.1", "Gateway": "127.0.0.1"}},
            },
            "Ports": [{"PrivatePort": 5432, "PublicPort": self.port, "Type": "tcp"}],
        }


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = iter(lambda: self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2], b"")
        return b"".join(chunks)

    def answer(self, body):
        match [self.command, *re.sub(r"^/v[\d.]+|\?.*", "", self.path).split("/")[1:]]:
            case [_, "_ping"]:
                return b"OK"
            case ["GET", "version" | "info"]:
                return ENGINE | {"OperatingSystem": "none", "MemTotal": 1 << 30, "Labels": []}
            case ["GET", "images", "json"]:
                return [IMAGE | {"Created": 1}]
            case ["GET", "images", *_]:
                return IMAGE | {"Os": "linux"}
            case ["GET", "containers", "json"]:
                listed = [it.details() for it in list(containers.values()) if it.server]
                return [it | {"Names": [it["Name"]], "State": "running"} for it in listed]
            case ["POST", "containers", "create"]:
                container = Container(json.loads(body))
                containers[container.id] = container
                return {"Id": container.id}
            case ["GET", "containers", id, "json"]:
                return containers[id].details()
            case ["GET", "containers", id, "logs"]:
                return (struct.pack(">B3xI", 2, len(READY)) + READY) * 2
            case ["POST", "containers", id, "start"]:
                return containers[id].start()
            case ["POST", "containers", id, "stop" | "kill"] | ["DELETE", "containers", id]:
                return containers[id].stop()
            # Only a wait for the server runs a command, and the server is ready by then.
            case ["POST", "containers", _, "exec"] | ["GET", "exec", _, "json"]:
                return {"Id": "ready", "ExitCode": 0, "Running": False}
            case ["POST", "exec", _, "start"]:
                return b""
            case ["GET", "networks" | "volumes"]:
                return []
        raise KeyError(self.path)

    def respond(self):
        try:
            answer, status = self.answer(self.body()), 200
        except KeyError as unknown:
            answer, status = {"message": f"no such thing: {unknown}"}, 404
        data = answer if isinstance(answer, bytes) else b"" if answer is None else json.dumps(answer).encode()
        self.send_response(204 if answer is None else status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


server = socketserver.ThreadingUnixStreamServer(sys.argv[1], Api)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
for running in list(containers.values()):
    running.stop()
os._exit(0)

//! A broker that goes away in the middle of a pass blocks the check, and is never a finding.

use cotenant_tests::fixtures::{blocked, in_a_pass};
use cotenant_tests::{Cotenant, Kafka, Keeper, free_port, wait_until};

const RELAY: &str = r#"exec python3 -c '
import asyncio, os, sys
own, real = sys.argv[1:]
async def pipe(reader, writer):
    while data := await reader.read(65536): writer.write(data)
    writer.close()
async def relay(*client):
    server = await asyncio.open_connection("127.0.0.1", real)
    await asyncio.gather(pipe(client[0], server[1]), pipe(server[0], client[1]), return_exceptions=True)
async def main():
    await asyncio.start_server(relay, "127.0.0.1", own)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)
asyncio.run(main())' "$@""#;

/// The broker is reached through a relay that the test can take away and bring back.
#[test]
fn kafka_dies_or_restarts() {
    let script = r#"
import os, socket, struct, sys
def is_up():
    with socket.create_connection(os.environ["KAFKA_BROKERS"].split(":")) as client:
        client.sendall(struct.pack(">ihhih", 10, 18, 0, 7, -1))
        try: return client.recv(1) != b""
        except ConnectionError: return False
assert is_up()
open("crowded", "w").close()
while is_up(): pass
open("down", "w").close()
while not os.path.exists("go"): is_up()
sys.exit(1)
"#;
    let (port, real) = (free_port(), &Kafka::shared().brokers);
    let relay = || Keeper::start(RELAY, &[port.to_string(), real.replace("127.0.0.1:", "")]);
    for comes_back in [true, false] {
        let (first, cotenant) =
            (relay(), Cotenant::default().env("KAFKA_BROKERS", &format!("127.0.0.1:{port}")).file("test.py", script));
        let running = in_a_pass(&cotenant, "python3 test.py");
        drop(first);
        wait_until("the suite has noticed", || cotenant.path("down").exists());
        let _second = comes_back.then(relay);
        blocked(&cotenant, running).says(if comes_back { "went away" } else { "cannot reach Kafka" });
    }
}

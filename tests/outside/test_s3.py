"""The commands on a real MinIO, and on a mock that misbehaves as S3 servers can. All on loopback."""

import http.server
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

pytest_plugins = ["minio_server"]

TABLE = "device,tokens,hidden,unit,time_us\n" + "".join(f"g,{n},64,u{n % 2},{n + 2}\n" for n in range(1, 41))


@pytest.fixture(autouse=True)
def table(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)


def import_table(kernelfleet, store, env, name="table.csv", status=0):
    return kernelfleet("import", name, "--corpus", store, "--op", "rms_norm", env=env, status=status)


def test_every_command_gives_on_s3_what_it_gives_on_a_folder(kernelfleet, minio, tmp_path):
    (tmp_path / "more.csv").write_text(TABLE.replace(",64,", ",128,"))
    commands = [
        "import table.csv --op rms_norm",
        "import table.csv --op rms_norm",
        "corpus compact",
        "import more.csv --op rms_norm",
        "corpus exclude --unit u1 --reason fan",
        "corpus stats",
        "corpus export --op rms_norm",
        "corpus verify",
        "corpus exclude --undo 1",
        "train --out weights --holdout 0.2",
        "gate weights --max-mape 1000",
    ]

    def outputs(store):
        printed = [kernelfleet(*line.split(), "--corpus", store, env=minio.env).stdout for line in commands]
        return printed[:-2], (tmp_path / "weights").read_bytes()

    on_s3 = outputs(minio.url("deep/a b+é/"))
    assert on_s3 == outputs("folder")
    assert "no samples added" in on_s3[0][1]
    counts = duckdb.from_arrow(minio.samples("deep/a b+é")).aggregate("count(*), count(DISTINCT sample_id)")
    assert counts.fetchall() == [(80, 80)]


def test_racing_imports_of_a_large_table_store_it_once_and_it_is_found_beyond_a_page(kernelfleet, minio, tmp_path):
    noise = random.Random(1)
    rows = "".join(f"g,{n},64,2,{noise.randbytes(10_000).hex()}\n" for n in range(1, 501))
    (tmp_path / "large.csv").write_text("device,tokens,hidden,time_us,note\n" + rows)
    files = minio.filesystem()
    with ThreadPoolExecutor(3) as pool:
        imports = pool.map(lambda _: import_table(kernelfleet, minio.store, minio.env, "large.csv").stdout, range(3))
        assert sorted(text.split()[0] for text in imports) == ["imported", "no", "no"]
        [batch] = minio.samples("corpus").files
        assert files.get_file_info(batch).size > 4 << 20  # more than a reader holds in memory
        strays = [f"fleet/corpus/samples/0/{n}.txt" for n in range(1001)]
        list(pool.map(lambda name: files.copy_file("fleet/corpus/corpus.json", name), strays))
    files.create_dir("fleet/corpus/samples/ff")
    done = kernelfleet("corpus", "verify", "--corpus", minio.store, "--json", env=minio.env, status=1)
    found = json.loads(done.stdout)
    assert (found["samples"], [fault["kind"] for fault in found["faults"]]) == (500, ["stray"] * 1001)


def test_says_what_is_wrong_with_the_settings_or_the_server(kernelfleet, minio):
    secret = minio.env["AWS_SECRET_ACCESS_KEY"]
    with_password = f"http://user:{secret}@{minio.address}"
    cases = [
        ("s3://absent/corpus", {}, 2, "has no bucket `absent`"),
        ("s3:///corpus", {}, 2, "expected s3://bucket/prefix"),
        ("s3://fleet/a//b", {}, 2, "the prefix has an empty"),
        (f"s3://key:{secret}@fleet/corpus", {}, 2, "expected s3://bucket/prefix"),
        (minio.store, {"AWS_SECRET_ACCESS_KEY": f"{secret}-wrong"}, 1, "refused access; check AWS_ACCESS_KEY_ID"),
        (minio.store, {"AWS_ACCESS_KEY_ID": "unknown"}, 1, "InvalidAccessKeyId"),
        (minio.store, {"AWS_ACCESS_KEY_ID": "key\n"}, 2, "AWS_ACCESS_KEY_ID holds a space, a line break"),
        (minio.store, {"AWS_ALLOW_HTTP": "false"}, 2, "set AWS_ALLOW_HTTP=true"),
        (minio.store, {"AWS_ENDPOINT_URL_S3": with_password}, 2, "no user name or password"),
    ]
    for store, settings, status, cause in cases:
        said = import_table(kernelfleet, store, minio.env | settings, status=status).stderr
        assert cause in said and secret not in said
    assert "no corpus at" in kernelfleet("corpus", "stats", "--corpus", minio.store, env=minio.env, status=2).stderr
    minio.kill()
    said = import_table(kernelfleet, minio.store, minio.env, status=1).stderr
    assert f"{minio.store}/corpus.json: http://{minio.address} cannot be reached: Connection refused" in said


class MockS3(http.server.BaseHTTPRequestHandler):
    """Keeps objects in the server's `objects`, and misbehaves as its `habit` says."""

    def do_PUT(self):
        objects, habit = self.server.objects, self.server.habit
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_first = self.path not in self.server.tried
        self.server.tried.add(self.path)
        if habit == "repeats the request":
            self.reply(403, f"<Error><Code>No</Code><Message>{self.headers['x-amz-security-token']}</Message></Error>")
        elif habit == "always conflicts" or (habit == "conflicts at first" and is_first):
            self.reply(409)
        elif self.path in objects and habit != "ignores the condition":
            self.reply(412)
        else:
            objects[self.path] = (body, {name: value for name, value in self.headers.items() if "meta" in name})
            self.reply(503 if habit == "stores, then fails" else 200)

    def do_GET(self):
        self.reply(200, *found) if (found := self.server.objects.get(self.path)) else self.reply(404)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in ({"Content-Length": len(body), "ETag": "1"} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("habit", "status", "words"),
    [
        ("conflicts at first", 0, "imported 40 samples"),
        ("stores, then fails", 0, "imported 40 samples"),
        ("always conflicts", 1, "keeps reporting a conflicting write"),
        ("ignores the condition", 2, "ignores If-None-Match"),
        ("repeats the request", 1, "No: (hidden)"),
    ],
)
def test_a_write_counts_only_if_the_object_is_there(kernelfleet, habit, status, words):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MockS3) as server:
        server.objects, server.tried, server.habit = {}, set(), habit
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        env = {"AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_S3": endpoint, "AWS_ALLOW_HTTP": "true"}
        env |= {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "a-secret"}
        env |= {"AWS_SESSION_TOKEN": "a-token", "NO_PROXY": "127.0.0.1"}
        try:
            done = import_table(kernelfleet, "s3://bucket/corpus", env, status=status)
        finally:
            server.shutdown()
    assert words in done.stdout + done.stderr
    assert sum("/samples/" in path for path in server.objects) == (status == 0)

"""TensorBoard's events, alerts, and the norms of each layer."""

import json
import math
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import tomllib
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

from harness import LLAMA, ROUNDING, RUN_FILE, TIME_LIMIT_SECONDS, WeftTest

try:
    import h5py
except ImportError:
    h5py = None

SECRET = "s3cret-token"
LINT_PYTHON = Path(__file__).parents[2] / "build/lint-venv/bin/python"
NO_READER = 77
# The reader behind TensorBoard's pages. It prints each tag's points, and the settings.
READ_EVENTS = f"""
import importlib.util, json, sys
if not importlib.util.find_spec("tensorboard"):
    sys.exit({NO_READER})
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
events = EventAccumulator(sys.argv[1], size_guidance=dict(tensors=0)).Reload()
points = lambda tag: [(point.step, point.tensor_proto.float_val[0]) for point in events.Tensors(tag)]
curves = dict((tag, points(tag)) for tag in events.Tags()["tensors"] if not tag.startswith("_hparams_"))
content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
values = metadata.parse_session_start_info_plugin_data(content).hparams
settings = dict((key, getattr(value, value.WhichOneof("kind"))) for key, value in values.items())
json.dump(dict(curves=curves, settings=settings), sys.stdout)
"""
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4}


def numbers(tag, value):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers(f"{tag}/{key}" if tag else key, item)
    else:
        yield tag, value


class TensorBoard(WeftTest):
    def events(self):
        for python in filter(
            os.path.exists, (os.environ.get("WEFT_TENSORBOARD_PYTHON", LINT_PYTHON), sys.executable)
        ):
            command = [python, "-c", READ_EVENTS, self.folder / "out/tensorboard"]
            reader = subprocess.run(command, capture_output=True, timeout=TIME_LIMIT_SECONDS, check=False)
            if reader.returncode != NO_READER:
                self.assertEqual(reader.returncode, 0, reader.stderr)
                return json.loads(reader.stdout)
        self.skipTest("TensorBoard is not installed; scripts/install-deps --lint installs it")

    def test_curves_equal_the_metrics_after_a_rewind(self):
        self.write("config.json", json.dumps(MIXTRAL))
        settings = ("monitor.detail_every=2", "train.eval_every=4", "checkpoint.every=4", "checkpoint.keep=9")
        self.train(*settings)
        self.weft("rewind", "out", "--to", "4")
        self.train(*settings, "train.stop_after=6")
        wanted = {}
        for row in self.rows(having="step"):
            for tag, value in numbers("", row):
                wanted.setdefault(tag, []).append((row["step"], value))
        del wanted["step"]
        self.assertLessEqual({"valid_loss", "expert_load/3", "layer_grad_norms/model.layers.1"}, set(wanted))
        curves = {tag: points for tag, points in self.events()["curves"].items() if points}
        self.assertEqual([step for step, _ in curves["loss"]], [1, 2, 3, 4, 5, 6])
        self.assertEqual(set(curves), set(wanted))
        for tag, points in curves.items():
            for (step, value), (wanted_step, wanted_value) in zip(points, wanted[tag], strict=True):
                self.assertEqual(step, wanted_step, tag)
                self.assertAlmostEqual(value, wanted_value, delta=abs(wanted_value) * 2**-23, msg=tag)

    def test_events_carry_every_setting_but_the_webhook(self):
        secret = f"monitor.webhook=http://127.0.0.1:{self.closed_port()}/{SECRET}"
        self.train("train.stop_after=1", "data.skip=3-4", "data.shuffle=false", secret)
        settings = self.events()["settings"]
        written = tomllib.loads((self.folder / "out/run.toml").read_text())
        keys = {f"{section}.{key}" for section in written for key in written[section]}
        self.assertEqual(set(settings), keys)
        self.assertEqual(settings["optimizer.lr"], 0.01)
        self.assertEqual(settings["train.precision"], "fp32")
        self.assertIs(settings["data.shuffle"], False)
        self.assertEqual(settings["data.skip"], "[[3, 4]]")
        self.assertNotIn(SECRET, json.dumps(settings))

    def closed_port(self):
        """Bound, so that no other program has it, and not listening."""
        held = self.enterContext(socket.socket())
        held.bind(("127.0.0.1", 0))
        return held.getsockname()[1]

    def test_events_can_be_off_and_cannot_stop_a_run(self):
        self.train("monitor.tensorboard=false", "train.stop_after=1")
        self.assertFalse((self.folder / "out/tensorboard").exists())
        self.write("out/tensorboard", "a file in the way")
        self.assertEqual(self.train().count("without TensorBoard"), 1)
        self.assertEqual(self.steps()[-1], 10)


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        with server.arrival:
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            server.arrival.notify_all()
        if server.reply is None:
            server.closing.wait()
            return
        status, body = server.reply
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Alerts(WeftTest):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, no_proxy="*"))
        self.chat = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Chat))
        self.chat.posts, self.chat.reply = [], (200, "ok")
        self.chat.arrival, self.chat.closing = threading.Condition(), threading.Event()
        threading.Thread(target=self.chat.serve_forever, args=(0.02,)).start()
        self.addCleanup(self.chat.shutdown)
        self.addCleanup(self.chat.closing.set)
        self.use_address(self.chat.server_port, SECRET)

    def use_address(self, port, path):
        self.address = f"http://127.0.0.1:{port}/{path}"
        self.write("run.toml", f'{RUN_FILE}[monitor]\nwebhook = "{self.address}"\n')

    def said(self):
        return "\n".join(post["text"] for post in self.chat.posts)

    def test_slack_gets_plain_text_from_one_rank(self):
        out = "<!channel> & @here"
        errors = self.train(f"train.out={out}", ranks=2)
        self.assertEqual((self.said().count("started"), self.said().count("finished")), (1, 1), self.said())
        self.assertNotIn("spike", self.said())
        for post in self.chat.posts:
            self.assertIs(post["mrkdwn"], False)
            self.assertIn("&lt;!channel&gt; &amp; @\u200bhere", post["text"])
            self.assertNotRegex(post["text"], "[<>]|@here")
        self.assertNotIn(SECRET, errors)
        self.assertNotIn("did not reach", errors)
        for path, (_, content) in self.snapshot(out).items():
            self.assertNotIn(SECRET.encode(), content, path)

    def test_feishu_is_known_by_its_address_and_its_refusal_is_logged(self):
        self.use_address(self.chat.server_port, f"open-apis/bot/v2/hook/{SECRET}")
        self.chat.reply = (200, json.dumps({"code": 19024, "msg": SECRET}))
        errors = self.train('train.out=<at user_id="all">')
        self.assertIn("code 19024", errors)
        self.assertNotIn(SECRET, errors)
        post = self.chat.posts[0]
        self.assertEqual((post["msg_type"], type(post["timestamp"])), ("post", int))
        page = post["content"]["post"]["zh_cn"]
        self.assertIn('at user_id="all"', page["title"])
        [[part]] = page["content"]
        self.assertEqual(part["tag"], "text")
        self.assertIn("started", part["text"])
        self.assertNotIn("<", json.dumps(self.chat.posts))

    def test_each_kind_of_trouble_is_told_once(self):
        self.train("optimizer.lr=1", "train.out=spike")
        losses = self.column("loss", "spike")
        first = next(step for step in range(2, 11) if losses[step - 1] > 1.5 * losses[step - 2])
        self.assertIn(f"loss spike at step {first}:", self.said())
        self.assertEqual(self.said().count("loss spike"), 1)

        self.train("train.precision=fp16", "loss_scale.init=16777216", "train.steps=2", "train.out=fp16")
        self.assertIn("step 1 had a gradient overflow", self.said())

        self.train("optimizer.lr=1e15", "train.out=nan", status=1)
        self.assertEqual(self.said().count("was skipped"), 1, self.said())
        self.assertIn("train.max_bad_steps", self.chat.posts[-1]["text"])

    def test_a_pause_is_told(self):
        command = [
            *shlex.split(os.environ["WEFT_MPIEXEC"]),
            "2",
            "sh",
            "-c",
            'echo $$ >pid.$OMPI_COMM_WORLD_RANK; exec "$@"',
            "sh",
        ]
        command += [
            os.environ["WEFT_PROGRAM"],
            "train",
            "run.toml",
            "--train.steps=100000000",
            "--train.timeout_s=6",
        ]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, cwd=self.folder, stdin=quiet, stderr=quiet) as job, self.chat.arrival:
            try:
                self.assertTrue(self.chat.arrival.wait_for(self.said, TIME_LIMIT_SECONDS))
                os.kill(int((self.folder / "pid.1").read_text()), signal.SIGSTOP)
                self.chat.arrival.wait_for(
                    lambda: "no progress for 3s after" in self.said(), TIME_LIMIT_SECONDS
                )
                os.kill(int((self.folder / "pid.1").read_text()), signal.SIGKILL)
            except BaseException:
                job.terminate()
                raise
        self.assertIn("no progress for 3s after", self.said())

    def test_a_failed_post_is_logged_without_the_address(self):
        self.chat.reply = (307, self.address)
        errors = self.train("train.out=moved")
        self.assertIn("status 307", errors)
        self.assertEqual(self.said().count("started"), 1)  # The redirect was not followed.
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            self.use_address(deaf.getsockname()[1], SECRET)
            refused = self.train()
        self.assertIn("did not reach monitor.webhook", refused)
        self.assertNotRegex(errors + refused, f"{SECRET}|127.0.0.1")

    def test_a_server_that_hangs_holds_up_nothing(self):
        self.chat.reply = None
        errors = self.train()
        self.assertEqual(self.steps()[-1], 10)
        self.assertEqual(errors.count("has not answered"), 1, errors)
        self.assertNotIn("did not reach", errors)  # The run ended before the first post was given up.

    def test_a_slip_does_not_show_the_address(self):
        for line in (f"webhook = {self.address}", f'web_hook = "{self.address}"', f'"{self.address}" = 1'):
            self.write("slip.toml", f"{RUN_FILE}[monitor]\n{line}\n")
            self.assertNotIn(SECRET, self.weft("train", "slip.toml", status=2).stderr)
        for start in ("--webhook=", "monitor.webhook=", "--monitor.webhook_format=", "--monitor.webhook=x"):
            self.assertNotIn(SECRET, self.weft("train", "run.toml", start + self.address, status=2).stderr)


class LayerNorms(WeftTest):
    def detailed(self, out, *settings, ranks=0):
        self.train("monitor.detail_every=2", "train.steps=4", f"train.out={out}", *settings, ranks=ranks)
        rows = self.rows(out, having="layer_grad_norms")
        self.assertEqual([row["step"] for row in rows], [2, 4])
        for row in rows:
            self.assertAlmostEqual(
                math.hypot(*row["layer_grad_norms"].values()) / row["grad_norm"], 1, delta=1e-6
            )
        return rows

    def assert_same_norms(self, rows, reference):
        for row, wanted in zip(rows, reference, strict=True):
            for key in ("layer_grad_norms", "layer_weight_norms"):
                self.assertEqual(list(row[key]), list(wanted[key]))
                for layer, norm in row[key].items():
                    self.assertAlmostEqual(norm, wanted[key][layer], delta=ROUNDING, msg=f"{key} {layer}")

    def test_layouts_agree(self):
        self.write("mixtral.json", json.dumps(MIXTRAL))
        layouts = {
            "gpt2": [("tp=2", "pp=2"), ("tp=2", "zero=3")],  # Its embedding is tied to its head.
            "mixtral": [("ep=2", "sp=2", "zero=2")],
        }
        for model, choices in layouts.items():
            config = f"model.config={model}.json"
            reference = self.detailed(model, config)
            for layout in choices:
                with self.subTest(model=model, layout=layout):
                    settings = [f"parallel.{setting}" for setting in layout]
                    rows = self.detailed(model + "".join(layout), config, *settings, ranks=4)
                    self.assert_same_norms(rows, reference)

    def test_norms_are_unscaled_and_leave_the_run_alone(self):
        self.detailed("out", "train.precision=fp16")
        self.train("train.steps=4", "train.precision=fp16", "train.out=plain")
        for key in ("loss", "grad_norm", "valid_loss"):
            self.assertEqual(self.column(key), self.column(key, "plain"))

    @unittest.skipUnless(h5py, "h5py is not installed")
    def test_weight_norms_are_those_of_the_checkpoint(self):
        norms = self.detailed("out")[-1]["layer_weight_norms"]
        self.assertEqual(
            list(norms), ["model.embed_tokens", "model.layers.0", "model.layers.1", "model.norm", "lm_head"]
        )
        with h5py.File(self.folder / "out/checkpoints/step-000004/index.h5") as index:
            for layer, norm in norms.items():
                tensors = [
                    tensor[...].astype(float)
                    for name, tensor in index["model"].items()
                    if name.startswith(f"{layer}.")
                ]
                self.assertAlmostEqual(
                    norm, math.sqrt(sum((tensor**2).sum() for tensor in tensors)), delta=ROUNDING
                )

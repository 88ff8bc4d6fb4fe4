"""Holds a job's workers at named steps, so that a fault can strike exactly there."""

from contextlib import contextmanager

from tests.jobs import layer, wait_for

CODE = """
import os, time

def wait(call, x):
    gate = f"{folder}/gate-{{call.step}}"
    if call.training and os.path.exists(gate):
        open(f"{{gate}}-reached", "w").close()
        while os.path.exists(gate):
            time.sleep(0.005)
"""


class Gates:
    def __init__(self, folder, *steps):
        self.folder = folder
        (folder / "gates.py").write_text(CODE.format(folder=folder))
        for step in steps:
            (folder / f"gate-{step}").touch()

    def added_to(self, job):
        """A `smooth_job`, with a gate in front of its loss."""
        gate = layer("gate", "kCallback", "fc2", 'callback_conf { forward: "wait" }')
        job = job.replace('srclayers: "fc2"', 'srclayers: "gate"')
        return f'user_code: "{self.folder}/gates.py"\n' + job.replace(
            "neuralnet {", f"neuralnet {{{gate}"
        )

    @contextmanager
    def at(self, step, run):
        """Once this many steps are done."""
        gate = self.folder / f"gate-{step}"

        def is_reached():
            assert run.process.poll() is None, run.text
            return gate.with_name(f"{gate.name}-reached").exists()

        wait_for(is_reached, f"step {step}")
        wait_for(lambda: run.status["state"] == "running")
        run.note_processes()
        yield
        gate.unlink()

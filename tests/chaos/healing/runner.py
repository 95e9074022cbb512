"""Keeps watch running through one case, and kills it at the moments that were drawn."""

import contextlib
import time

import psutil

_PATIENCE = 600
# Seconds between two looks for a moment, and between two checks, which cost more.
_TICK, _CHECK_INTERVAL = 0.1, 3


class Runner:
    def __init__(self, watch, kills, log):
        self._log, self._logged = log, 0
        log.write_text("")
        self.watch, self.killed, self.notes = watch, [], {}
        self._lab, self._waiting, self._reached = watch.folder.lab, list(kills), {}
        self._journal_length, self._output_length = len(self._lab.journal()), len(watch.said())

    def entries(self):
        return self._lab.journal()[self._journal_length :]

    def said(self):
        return self.watch.said()[self._output_length :]

    def reach(self, moment):
        self._reached.setdefault(moment, time.monotonic())

    def until(self, check, seconds=_PATIENCE):
        """Returns once `check` raises no AssertionError."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return check()
            except AssertionError:
                if time.monotonic() > deadline:
                    raise
            self.wait(_CHECK_INTERVAL)

    def wait(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self.watch.process.poll() is not None:
                raise RuntimeError(f"watch ended with status {self.watch.process.returncode}")
            self._kill_if_due()
            self.update_log()
            time.sleep(_TICK)

    def update_log(self, note=""):
        """Appends what watch has said since, with the time, so that a case can be followed while it runs."""
        new = self.said()[self._logged :]
        self._logged += len(new)
        if lines := (new + note).splitlines():
            with self._log.open("a") as file:
                file.writelines(f"{time.strftime('%X')} {line}\n" for line in lines)

    def finish(self):
        """Makes the kills whose moments have come."""
        self.wait(_TICK)
        while any(kill.moment in self._reached for kill in self._waiting):
            self.wait(_TICK)

    def end_back_off(self):
        """Starts watch again if its last round failed, which saves waiting for the next."""
        if not self.watch.said().rpartition("round: ")[2].startswith("success"):
            self._restart(alone=False)

    def _kill_if_due(self):
        if not self._waiting:
            return
        events, said = {each["event"] for each in self.entries() if not each.get("by_hand")}, self.said()
        for kill in list(self._waiting):
            if kill.moment in events or (" " in kill.moment and kill.moment in said):
                self.reach(kill.moment)
            if time.monotonic() >= self._reached.get(kill.moment, float("inf")) + kill.delay:
                self._waiting.remove(kill)
                self.killed.append(kill)
                self._restart(alone=kill.alone)

    def _restart(self, *, alone):
        process = psutil.Process(self.watch.process.pid)
        # It must neither notice the end of its children nor start others.
        process.suspend()
        for child in [] if alone else process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self.update_log(f"KILLED {'alone' if alone else 'with its children'}")
        self.watch.restart()

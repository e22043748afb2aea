"""Result folders that two commands share, and those that version 0.3.0 wrote."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd
import pytest

import pmjump as pj
from pmjump.applications.running.batch import Job, Summary, run_batch
from pmjump.cli.main import main
from pmjump.io import results as result_files
from pmjump.io.locks import claimed
from pmjump.io.results import ResultFolder
from tests import STORED

COMMANDS = {
    "segment": ["=cells.png", "--model", STORED / "format-1.model", "--draws", 2, "--workers", 1],
    "trace": ["small.png", "--model", STORED / "format-1-membranes.model", "--workers", 1],
    "register": ["atlas.png", "a.png", "b.png", "--labels", "regions.png", "--draws", 0, "--workers", 1],
    "track": ["flight.npz", "--draws", 2],
}
RECORDS = {
    "segment": "=cells_record.json",
    "trace": "small_centre_record.json",
    "register": "a/record.json",
    "track": "record.json",
}
A_RESULT = {
    "segment": "=cells_labels.tif",
    "trace": "small_centre_lines.tif",
    "register": "a/labels.png",
    "track": "tracks.csv",
}


@pytest.fixture(autouse=True)
def earlier_results(tmp_path, monkeypatch):
    shutil.copytree(STORED / "results-0.3.0", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(command, *options, out=None):
    return main([command, *map(str, COMMANDS[command]), "--out", out or command, *options])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
def test_results_of_0_3_0_are_kept_and_guarded(command, capsys):
    before = contents(command)
    assert run(command) == 0
    assert "kept from an earlier run" in capsys.readouterr().out
    assert contents(command) == before
    Path(command, A_RESULT[command]).write_text("edited")
    assert run(command) == 1
    assert "not an unedited result" in capsys.readouterr().err


def test_results_of_0_3_0_are_completed_and_worked_out_again_on_request(capsys, monkeypatch):
    monkeypatch.setattr(result_files, "__version__", "9.0")
    assert run("segment", "--overwrite") == 0
    assert "kept" not in capsys.readouterr().out
    shutil.copytree(STORED / "results-0.3.0/segment", "again")
    Path("again/=cells_overlay.png").unlink()
    assert run("segment", out="again") == 0
    assert Path("again/=cells_overlay.png").exists()
    assert pd.read_csv("again/counts.csv")[["image", "count"]].to_numpy().tolist() == [["'=cells", 2]]
    assert not list(Path("again").glob("*earlier*"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_name_that_another_command_is_working_on_is_refused(command, capsys):
    with claimed(Path("out", RECORDS[command])), claimed(Path("out/b/record.json")):
        assert run(command, "--overwrite", out="out") == 1
    assert "Another pmjump command is at work" in capsys.readouterr().err
    assert not contents("out")


@pytest.mark.parametrize("options", [[], ["--membranes"]])
def test_a_model_that_another_command_is_training_is_refused(options, capsys):
    shutil.copy("regions.png", "atlas_labels.png")
    shutil.copy("regions.png", "atlas_membranes.png")
    with claimed(Path("cells.model")):
        assert main(["train", ".", "--out", "cells.model", *options]) == 1
    assert "Another pmjump command is at work" in capsys.readouterr().err


@dataclass
class Copying:
    """A command whose result is its input, and which does something `meanwhile`."""

    meanwhile: object = list
    out = Path("out")
    overwrite = False
    tables: ClassVar = {"all.csv": ("name", "text")}

    def job(self, name, text):
        def write(results, progress, workers):
            self.meanwhile()
            with results.writing([text]) as place:
                place(".txt").write_text(text)

        return Job(ResultFolder(self.out, [".txt"], text, {}, prefix=name), write)

    def summary(self, results, record):
        return Summary(record.notes, {"all.csv": pd.DataFrame({"text": record.notes})})

    def errors(self, **texts):
        return {outcome.name: str(outcome.error) for outcome in run_batch(self, texts, pj.Workers(1)) if outcome.error}


def test_of_two_commands_at_once_each_name_goes_to_one_and_no_row_is_lost():
    second = {}
    first = Copying(lambda: second.update(Copying().errors(a="second", b="second", c="second"))).errors(a="1", b="1")
    assert "is at work" in second["a"]
    assert "would be replaced" in first["b"]
    assert sorted(Path("out/all.csv").read_text().split()) == ["a,1", "b,second", "c,second", "name,text"]
    assert [Path(f"out/{name}.txt").read_text() for name in "abc"] == ["1", "second", "second"]
    assert not list(Path("out").glob("*.lock"))


def test_a_file_that_appears_during_the_work_is_kept():
    errors = Copying(lambda: Path("out/a.txt").write_text("mine")).errors(a="1")
    assert "would be replaced" in errors["a"]
    assert Path("out/a.txt").read_text() == "mine"

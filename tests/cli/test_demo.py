from dataclasses import replace

import pytest

import opmesh
from opmesh_server.cli.demo.check import check
from opmesh_server.cli.demo.digest import digest_on


@pytest.fixture
def demo(cli, client, tmp_path):
    def run(content, *flags):
        (tmp_path / "text").write_bytes(content)
        return cli("demo", tmp_path / "text", "--address", client.address, *flags)

    return run


def test_the_sample_runs_on_two_workers_and_on_the_tuned_paths(cli, client):
    report = cli("demo", "--address", client.address, "--json").json
    assert [(part["kernel"], part["execution"], len(part["workers"])) for part in report["parts"]] == [
        ("FilterDataset", "blocks", 2),
        ("ReduceJoin", "blocks", 2),
        ("While", "generated Python, compiled once hot", 1),
    ]
    assert report["commonest_lines"][0] == {"text": "#:#:# INFO job # accepted, # waiting", "count": 170}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r")])
def test_prose_reads_alike_however_it_was_saved(demo, encoding, newline):
    lines = ["'It isn't  so,' \u2014 it isn't so!", "", "* * *", "It isn't so"]
    report = demo(newline.join(lines).encode(encoding), "--json").json
    assert report["lines"] == {"kept": 2, "dropped": 2, "kinds": 2}
    assert report["commonest_phrases"][0] == {"text": "it isn't so", "count": 3}


def test_recovers_a_known_exponent(demo):
    text = b"\n".join(word for rank, word in enumerate(b"a b c d e".split(), 1) for _ in range(3600 // rank**2))
    assert demo(text, "--json").json["words"]["zipf_exponent"] == pytest.approx(2, abs=1e-5)


@pytest.mark.parametrize(
    "content",
    [b"", b"\n\n", b"word", b"two words", bytes(range(256)), "[red]\x1b[2J 語 \u2028é\x85'é\n".encode() * 2],
    ids=["empty", "blank", "one word", "no repeats", "every byte", "markup"],
)
def test_odd_files_pass_the_check(demo, content):
    result = demo(content)
    assert (result.status, result.err) == (0, "")
    assert "Checked" in result.out
    assert "\x1b" not in result.out


def test_a_wrong_answer_fails_the_check(client):
    digest = digest_on(client, [b"to be or not to be"])
    with pytest.raises(opmesh.Error, match="disagree on the exponent"):
        check(replace(digest, exponent=digest.exponent + 1e-4), ["to be or not to be"])
    with pytest.raises(opmesh.Error, match="the kinds of line, the phrases"):
        check(digest, ["to be or not be to"])

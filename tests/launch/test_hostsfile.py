import pytest

from fastmr import UsageError
from fastmr.launch.hostsfile import MAX_FILE_BYTES, HostEntry, read_hosts


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "hosts.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_hosts(tmp_path / "hosts.txt")

    return read


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("node-1.example.org", HostEntry(name="node-1.example.org")),
        ("ann@node:4", HostEntry(name="node", user="ann", slots=4)),
        ("ann@corp.example@node", HostEntry(name="node", user="ann@corp.example")),
        ("\tnode   SLOTS = 4  # the big one, Ann's", HostEntry(name="node", slots=4)),
        ("node slots=2 max-slots=8", HostEntry(name="node", slots=2)),
        ("node max_slots=8", HostEntry(name="node", slots=8)),
        ("node cpu=3", HostEntry(name="node", slots=3)),
        (
            "node:2 user=ann ifhn=node-ib binding=user:0,1",
            HostEntry(name="node", user="ann", slots=2, address="node-ib"),
        ),
        ("node username=ann slots_max=8 sockets=2 cores=4", HostEntry(name="node", user="ann", slots=8)),
        ("ann@node user-name=ann max-cpu=2// Ann's", HostEntry(name="node", user="ann", slots=2)),
        ("// rack 1\n/* old\n'gone' */ node /* big */ slots=2 # /* x", HostEntry(name="node", slots=2)),
        (
            "node scratch=//a//b,/c/* python='/d #/e' // f",
            HostEntry(name="node", scratch=("//a//b", "/c/*"), python="/d #/e"),
        ),
        ("fd00::1", HostEntry(name="fd00::1")),
        ("[fd00::1]:2 address=[fd00::2]", HostEntry(name="fd00::1", slots=2, address="fd00::2")),
        ("node python='~/my env/bin/python'", HostEntry(name="node", python="~/my env/bin/python")),
        ("node scratch=/a,/b memory=2GB", HostEntry(name="node", scratch=("/a", "/b"), memory=2 << 30)),
        ("node port=7000 ssh_port=2222", HostEntry(name="node", port=7000, ssh_port=2222)),
    ],
)
def test_a_line(read, line, expected):
    assert read(line) == [expected]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_comments_blank_lines_and_line_ends(read, end):
    assert read(end.join(["\ufeff# rack 1", "", "a:2", "  ", "b", ""])) == [
        HostEntry(name="a", slots=2),
        HostEntry(name="b"),
    ]


def test_repeated_hosts_add_up_as_in_a_node_file(read):
    hosts = read("a\nb:2\nA\na\nb slots=3 python=p\nb ssh_port=2222\nb port=2223")
    assert [(host.label, host.slots) for host in hosts] == [("a", 3), ("b", 5), ("b/2222", None), ("b/2223", None)]
    assert hosts[1].python == "p"


def test_only_this_user_on_this_machine_is_local(read):
    hosts = read("localhost:2\n127.0.0.1:1\nann@localhost\nlocalhost ssh_port=2222\nnode")
    assert [host.is_local for host in hosts] == [True, False, False, False]
    assert hosts[0].slots == 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *(
            (name, "is not a host")
            for name in ("-v", "-oX=y", "-l@a", "a@-v", "a;b", "$(b)", "`b`", "a,b", "'a b'", "@a")
        ),
        ("a\x1b[2J", r"'a\\x1b\[2J' is not a host"),
        ("b 4", "'4' is not a setting"),
        ("b slot=4", "'slot=4' is not a setting.*slots="),
        ("b user=-v", "not a user name"),
        ("ann@b user=bo", "both ann and bo"),
        ("/* never closed", "is not a host"),
        ("b slots=0", "slots must be a whole number"),
        ("b:many", "slots must be a whole number"),
        ("b:2 slots=2", "slots is given twice"),
        ("b port=70000", "port must be a whole number"),
        ("b memory=lots", "lots"),
        ("b python= slots=2", "python= needs a value"),
        ("b python='open", "No closing quotation"),
        ("b address=x;y", "address must be"),
        ("a python=q", "an earlier line gives a another python="),
        pytest.param("b" * 5000, "longer than", id="long"),
    ],
)
def test_a_mistake_names_its_line(read, line, cause):
    with pytest.raises(UsageError, match=rf"hosts\.txt, line 3: .*{cause}"):
        read(f"a python=p\n\n{line}\n")


def test_unusable_files(read, tmp_path):
    for content, cause in [
        ("# none\n", "no host"),
        ("a".encode("utf-16"), "UTF-8"),
        ("\n" * 2 * MAX_FILE_BYTES, "large"),
    ]:
        with pytest.raises(UsageError, match=cause):
            read(content)
    with pytest.raises(UsageError, match="cannot be read: No such file"):
        read_hosts(tmp_path / "absent")

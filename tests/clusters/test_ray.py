import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envkit import bundle, list_envs
from tests.clusters.recipes import EXAMPLES, errors, last_json
from tests.support.index import Index
from tests.support.nodes import free_port, listens, make_environment, repack, require_installed
from tests.support.packages import make_project, make_wheel
from tests.support.ray_cluster import RayCluster

pytestmark = pytest.mark.integration

CLIENT_PORT, JOBS_PORT = 10001, 8265  # the network is the tests' own
LOGIN = ("someone", "a-long-password")
DRIVER = """
import json, os, shutil, sys, time, ray
from envkit import EnvkitError
from envkit.integrations.ray import compare_nodes, ensure_runtime_env
ray.init("auto")

def on(node, runtime_env=None):
    def look():
        import tiny
        return [tiny.__version__, sys.prefix, os.environ.get("VIRTUAL_ENV"), shutil.which("python")]
    options = {"resources": {node: 0.01}, "runtime_env": runtime_env or {}, "max_retries": 0}
    return ray.get(ray.remote(look).options(**options).remote(), timeout=300)

def pause(word):
    while not os.path.exists(word):
        time.sleep(0.1)

def refusal(spec, **options):
    try:
        ensure_runtime_env(spec, **options)
    except EnvkitError as error:
        return error.report.to_dict()["findings"][0]
"""


@pytest.fixture(scope="module")
def wheels(loopback_only, tmp_path_factory):
    require_installed("ray")
    index = Index(tmp_path_factory.mktemp("index"), login=LOGIN)
    index.add("tiny", "3.0")
    index.add("ray", "1.0")
    yield index, repack(tmp_path_factory.mktemp("wheels"), "ray")
    index.close()


@pytest.fixture(scope="module")
def pythons(wheels, tmp_path_factory):
    """Only the driver has envkit."""
    folder = tmp_path_factory.mktemp("environments")
    return {
        "driver": make_environment(folder / "driver", "ray[client,default]", "envkit", tiny="1.0"),
        "head": make_environment(folder / "head", "ray[client,default]", tiny="1.0"),
        "other": make_environment(folder / "other", "ray[client,default]", tiny="2.0"),
    }


@pytest.fixture(scope="module")
def head_alone(pythons, requirements, wheels, tmp_path_factory):
    """The driver runs on the head. Other nodes see none of its files."""
    with RayCluster(tmp_path_factory.mktemp("ray"), "/run/ray") as cluster:
        cluster.drivers_files = [requirements.parent, wheels[1], cluster.folder / "head", pythons["driver"].parents[1]]
        ports = {"ray_client_server_port": CLIENT_PORT, "dashboard_port": JOBS_PORT}
        cluster.add_node("head", pythons["head"], settings={**ports, "include_dashboard": True})
        yield cluster


@pytest.fixture(scope="module")
def cluster(head_alone, pythons):
    head_alone.add_node(
        "other", pythons["other"], hidden=head_alone.drivers_files, ENVKIT_STORE=head_alone.store("late")
    )
    return head_alone


@pytest.fixture(scope="module")
def requirements(wheels, tmp_path_factory):
    index, folder = wheels
    url = index.url.replace("://", f"://{':'.join(LOGIN)}@")
    path = tmp_path_factory.mktemp("project") / "requirements.txt"
    path.write_text(f"--index-url {url}\n--find-links {folder}\ntiny\n")
    return path


def drive(cluster, pythons, script, **variables):
    return last_json(cluster.run(pythons["driver"], "-c", DRIVER + script, **variables))


def held(store):
    """Whether a process leases an environment that was built in this store, or one that was sent there."""
    holders = [lease.name.split("+")[2] for lease in store.glob("packs-1/*.use/*")]
    return any(entry.in_use for entry in list_envs(store=store)) or any(Path("/proc", pid).exists() for pid in holders)


def test_a_job_has_one_environment_on_every_node_late_ones_included(head_alone, pythons, requirements):
    cluster = head_alone
    script = f"""
seen = {{"before": on("head"), "alone": [finding.code for finding in compare_nodes(quick=True).findings]}}
runtime_env = ensure_runtime_env({str(requirements)!r})
seen["head"] = on("head", runtime_env)
print("ensured", flush=True)
seen["late"] = on("late", runtime_env)  # this task waits for its node, as under an autoscaler
seen["differences"] = str(compare_nodes(seen["head"][1], runtime_env=runtime_env, quick=True).to_dict()["findings"])
print("compared", flush=True)
pause("joined")
try:
    seen["broken"] = on("broken", runtime_env)
except ray.exceptions.RayError as error:
    seen["broken"] = str(error)
seen["again"] = refusal({str(requirements)!r})
print(json.dumps(seen))
"""
    driver = cluster.start("driver", pythons["driver"], "-c", DRIVER + script, env=cluster.variables("head"))
    cluster.wait_for(lambda: "ensured\n" in cluster.log("driver") or driver.poll() is not None)
    assert driver.poll() is None, cluster.log("driver")
    try:
        waits = {"RAY_worker_register_timeout_seconds": 15, "RAY_pop_worker_max_retries": 30}
        cluster.add_node("late", pythons["other"], hidden=cluster.drivers_files, **waits)
        cluster.wait_for(lambda: "compared\n" in cluster.log("driver"))
        cluster.add_node("broken", pythons["other"], ENVKIT_STORE="/dev/null/store")
        cluster.wait_for(lambda: "node broken: envkit could not make this job's environment" in cluster.log("driver"))
        cluster.wait_for(lambda: held(cluster.store("head")) and held(cluster.store("late")))
        (cluster.folder / "joined").touch()
        assert driver.wait(400) == 0, cluster.log("driver")
        seen = json.loads(next(line for line in cluster.log("driver").splitlines() if line.startswith("{")))

        assert (seen["before"][0], seen["alone"]) == ("1.0", [])
        for node in ("head", "late"):
            version, prefix, active, python = seen[node]
            assert (version, active, python) == ("3.0", prefix, f"{prefix}/bin/python")
            assert Path(prefix).is_relative_to(cluster.store(node))
            cluster.wait_for(lambda node=node: not held(cluster.store(node)))
        assert "error" not in seen["differences"]
        assert "worker died" in seen["broken"]
        assert "error[store-unwritable]" in cluster.log("driver")
        assert (seen["again"]["code"], seen["again"]["message"].partition(":")[0]) == ("store-unwritable", "broken")
    finally:
        cluster.remove_nodes(pythons["head"], "late", "broken")
    written = [path for path in [*Path("/run/ray").rglob("*"), *cluster.store("head").glob("*/*/*")] if path.is_file()]
    assert not [path for path in written if LOGIN[1].encode() in path.read_bytes()]


def test_compare_names_the_node_that_differs(cluster, pythons):
    command = [pythons["driver"], "-m", "envkit", "compare", pythons["head"], "--quick"]
    result = cluster.run(*command, "--ray", cluster.address, "--json")
    assert result.returncode == 1
    assert errors(result)["package-version"].endswith("on: other")
    assert [finding["code"] for finding in json.loads(result.stdout)["findings"]] == ["package-version"]


def test_nodes_that_do_not_answer_are_never_a_match(cluster, pythons):
    stuck = Path("stuck").absolute()
    stuck.write_text("#!/bin/sh\ncase $HOME in */head) exec sleep 100;; esac\nexit 3\n")
    stuck.chmod(0o755)
    options = ["--ray", "auto", "--worker-python", stuck, "--timeout", "10", "--quick", "--json"]
    result = cluster.run(pythons["driver"], "-m", "envkit", "compare", pythons["head"], *options)
    assert result.returncode == 3
    assert list(errors(result)) == ["worker-unreachable"]
    for words in ("head did not answer: no answer within 10 s", "other did not answer"):
        assert words in errors(result)["worker-unreachable"]


@pytest.mark.parametrize(("address", "status"), [("127.0.0.1:{port}", 3), ("nonsense", 2), ("", 2)])
def test_a_wrong_address_is_refused_at_once(cluster, pythons, address, status):
    command = ["compare", pythons["head"], "--quick", "--ray", address.format(port=free_port())]
    result = cluster.run(pythons["driver"], "-m", "envkit", *command)
    assert (result.returncode, "Traceback" in result.stderr) == (status, False)


def test_what_cannot_run_on_this_cluster_is_refused(cluster, pythons, requirements):
    Path("pylock.toml").write_text('lock-version = "1.0"\ncreated-by = "tests"\npackages = []\n')
    Path("old.txt").write_text(f"-r {requirements}\nray==1.0\n")
    Path("absent.txt").write_text(f"-r {requirements}\ntiny==9\n")
    Path("environment.yml").write_text("dependencies: [python=3.7]\n")
    script = """
found = [refusal("pylock.toml", no_index=True), *map(refusal, ["old.txt", "absent.txt", "environment.yml"])]
ray.__version__ = "2.42.1"
print(json.dumps([*found, refusal("old.txt")]))
"""
    without_ray, old, absent, conda, too_old = drive(cluster, pythons, script)
    assert (without_ray["code"], without_ray["subject"]) == ("package-missing", "ray")
    assert (old["code"], "the cluster's own Ray" in old["message"]) == ("conflict", True)
    assert (absent["code"], conda["code"]) == ("no-such-version", "python-version")
    assert (too_old["code"], "needs ray 2.43 or later" in too_old["message"]) == ("extra-too-old", True)


def test_the_recipe_keeps_its_pins_from_job_to_job(cluster, pythons, requirements, wheels, monkeypatch):
    monkeypatch.chdir(requirements.parent)
    first = cluster.run(pythons["driver"], EXAMPLES / "ray_job.py")
    assert first.returncode == 0, first.stderr
    assert "/it's a $store/" in first.stdout
    wheels[0].add("tiny", "4.0")
    wheels[0].requests.clear()
    script = """
runtime_env = ensure_runtime_env("requirements.txt")
ray.shutdown()
ray.init("auto", runtime_env=runtime_env)  # now for a whole job
assert ensure_runtime_env("requirements.txt") == runtime_env
print(json.dumps(on("other")))
"""
    assert drive(cluster, pythons, script)[0] == "3.0"
    assert wheels[0].requests == []


def test_an_edit_of_local_code_reaches_the_nodes_in_a_small_layer(cluster, pythons, requirements):
    make_project(requirements.parent / "mine", "mine")
    script = f"""
def version():
    runtime_env = ensure_runtime_env({str(requirements)!r}, with_packages="-e {requirements.parent}/mine")
    task = ray.remote(lambda: __import__("mine").VALUE).options(resources={{"other": 0.01}}, runtime_env=runtime_env)
    sizes = {{entry.name: entry.stat().st_size for entry in os.scandir("/run/ray/envkit-layers-0")}}
    return ray.get(task.remote()), sizes
module = next(__import__("pathlib").Path({str(requirements.parent)!r}).glob("mine/**/__init__.py"))
print(json.dumps([module.write_text(f"VALUE = {{value}}") and version() for value in (1, 2)]))
"""
    (first, before), (second, after) = drive(cluster, pythons, script)
    assert (first, second) == (1, 2)
    assert [size < 100_000 for layer, size in after.items() if layer not in before] == [True]


def test_a_failed_smoke_command_names_its_node(cluster, pythons, requirements):
    smoke = [[sys.executable, "-c", "import os, sys; sys.exit(os.environ['HOME'].endswith('other'))"]]
    finding = drive(cluster, pythons, f"print(json.dumps(refusal({str(requirements)!r}, smoke={smoke!r})))")
    assert (finding["code"], finding["message"].partition(":")[0]) == ("smoke-failed", "other")


def test_ray_client_uploads_what_the_head_lacks(cluster, pythons, requirements, wheels):
    wheels[0].add("more")
    script = f"""
runtime_env = ensure_runtime_env({str(requirements)!r}, with_packages="more")
report = compare_nodes(runtime_env=runtime_env, quick=True)
print(json.dumps([on("head", runtime_env)[1], on("other", runtime_env)[1], [f.subject for f in report.findings]]))
"""
    cluster.wait_for(lambda: listens(CLIENT_PORT))
    script = DRIVER.replace('"auto"', f'"ray://127.0.0.1:{CLIENT_PORT}"') + script
    on_head, on_other, differences = last_json(cluster.run(pythons["driver"], "-c", script))
    assert ("/packs-1/" in on_head, Path(on_head).name, "more" in differences) == (True, Path(on_other).name, True)


def test_a_submitted_job_keeps_its_working_folder(cluster, pythons, requirements):
    Path("job").mkdir()
    Path("job/helper.py").write_text("def look():\n    return __import__('tiny').__version__\n")
    script = f"""
options = {{"resources": {{"other": 0.01}}, "runtime_env": ensure_runtime_env({str(requirements)!r})}}
seen = ray.get(ray.remote(lambda: __import__("helper").look()).options(**options).remote())
os.mkdir({str(Path.cwd())!r} + "/tiny-" + seen)
"""
    Path("job/main.py").write_text(DRIVER + script)
    cluster.wait_for(lambda: listens(JOBS_PORT))
    submit = ["-m", "ray.scripts.scripts", "job", "submit", "--working-dir", "job", "--", pythons["driver"], "main.py"]
    result = cluster.run(pythons["driver"], *submit, RAY_ADDRESS=f"http://127.0.0.1:{JOBS_PORT}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert cluster.wait_for(lambda: [*Path().glob("tiny-*")]) == [Path("tiny-3.0")]  # the command may return first


@pytest.mark.trial
def test_a_folder_with_a_uv_lock_and_a_bundle(cluster, pythons, wheels):
    make_wheel("wheels", "tiny", "5.0")
    Path("pyproject.toml").write_text('[project]\nname = "job"\nversion = "1"\ndependencies = ["tiny"]\n')
    subprocess.run([find_uv_bin(), "lock", "--python", sys.executable, "--no-index", "-f", "wheels"], check=True)
    bundle(["tiny", "ray"], "job.envkit", no_index=True, find_links=["wheels", wheels[1]])
    script = f"""
found = [ensure_runtime_env(find_links={str(wheels[1])!r}, no_index=True)]
found.append(ensure_runtime_env("job.envkit", verify="hash"))
print(json.dumps([on("other", runtime_env)[0] for runtime_env in found]))
"""
    assert drive(cluster, pythons, script) == ["5.0", "5.0"]


@pytest.mark.trial
def test_a_base_must_be_on_the_nodes(cluster, pythons, tmp_path):
    make_wheel("wheels", "more")
    script = f"""
options = {{"no_index": True, "find_links": "wheels"}}
seen = on("other", ensure_runtime_env(["more"], base={str(pythons["head"])!r}, **options))[0]
print(json.dumps([seen, refusal(["more"], base=sys.executable, **options)["code"]]))
"""
    assert drive(cluster, pythons, script) == ["1.0", "package-missing"]


@pytest.mark.trial
def test_a_node_with_an_older_glibc_is_sent_wheels_that_fit_or_builds_itself(cluster, pythons, wheels, tmp_path):
    for glibc in ("2_28", "2_34"):
        files = {"tiny/__init__.py": f"__version__ = '{glibc}'\n"}
        make_wheel("wheels", "tiny", tag=f"py3-none-manylinux_{glibc}_{platform.machine()}", files=files)
    make_wheel("wheels", "more")
    older = make_environment(tmp_path / "older", "ray", "envkit")
    (site,) = tmp_path.glob("older/lib/*/site-packages")
    (site / "sitecustomize.py").write_text("import os\nos.confstr = lambda name: 'glibc 2.28'\n")
    script = f"""
import envkit
options = {{"no_index": True, "find_links": ["wheels", {str(wheels[1])!r}]}}
runtime_env = ensure_runtime_env(["tiny"], with_packages="more", **options)
seen = [on(node, runtime_env)[:2] for node in ("other", "older")]
target = envkit.Target(platform="manylinux_2_28_{platform.machine()}")
lock = envkit.resolve(["tiny", "ray"], targets=[target], **options)
print(json.dumps([*seen, on("older", ensure_runtime_env(lock, with_packages="more", **options))[:2]]))
"""
    cluster.add_node("older", older)
    try:
        seen = [(version, "/packs-1/" in prefix) for version, prefix in drive(cluster, pythons, script)]
    finally:
        cluster.remove_nodes(pythons["head"], "older")
    assert seen == [("2_28", True), ("2_28", True), ("2_28", False)]  # one lock for all takes the wheel that fits all

"""The container files, checked without a container engine."""

import re
import shutil
import stat
import tomllib
from importlib.metadata import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

from mlpipe.offline import SWITCHES

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SERVICES = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
SECRET = re.compile("PASSWORD|_KEY$|ACCESS_KEY|AUTH_STRING|CONNECTION_URL")


def manifests():
    listed = YAML(typ="safe").load(DEPLOY / "kubernetes/kustomization.yaml")["resources"]
    return {
        (document["kind"], document["metadata"]["name"]): document
        for name in listed
        for document in YAML(typ="safe").load_all(DEPLOY / "kubernetes" / name)
    }


def pods():
    names = ("mlpipe-scheduler", "mlpipe-worker", "mlpipe-pool-worker")
    return [manifests()["Deployment", name]["spec"]["template"]["spec"] for name in names]


def test_the_image_copies_what_exists_and_switches_off_calls_home():
    sources = [source for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.M) for source in line.split()[:-1]]
    assert {"mlpipe", "flows", "data_contracts"} <= set(sources)
    assert [source for source in sources if not (ROOT / source).exists()] == []
    for name, value in SWITCHES.items():
        assert f"{name}={value}" in DOCKERFILE
    assert "constraints.txt" in sources and "--constraint /source/constraints.txt" in DOCKERFILE
    assert "\nUSER 1000\n" in DOCKERFILE


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_has_a_health_check_and_publishes_on_loopback_only(name):
    service = SERVICES[name]
    assert service["healthcheck"]["test"]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert set(service.get("depends_on", [])) <= set(SERVICES)
    assert re.search(r":(local|\d[\d.]*)$", service["image"])


def test_no_password_has_a_default():
    values = [
        value
        for service in SERVICES.values()
        for name, value in service["environment"].items()
        if SECRET.search(name) and "TLS" not in name
    ]
    assert len(values) >= 10
    assert [value for value in values if not re.search(r"\$\{\w+:\?", value)] == []


def test_every_server_on_the_network_asks_who_is_there():
    assert "PREFECT_SERVER_API_AUTH_STRING" in SERVICES["prefect"]["environment"]
    assert "--app-name basic-auth" in SERVICES["mlflow"]["command"]
    for name in ("dask-scheduler", "dask-worker", "pool-worker"):
        assert SERVICES[name]["environment"]["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] == "True"


def test_secrets_are_private_and_never_overwritten(new_sandbox):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    sandbox = new_sandbox()
    files = [sandbox.folder / name for name in (".env", "secrets/tls/dask.pem")]
    sandbox.run(DEPLOY / "make-secrets", ".")
    first = [file.read_text() for file in files]
    sandbox.run(DEPLOY / "make-secrets", ".")
    assert [file.read_text() for file in files] == first
    assert [stat.S_IMODE((sandbox.folder / name).stat().st_mode) for name in (".env", "secrets")] == [0o600, 0o700]


def test_compose_accepts_the_file_with_secrets_and_refuses_it_without(new_sandbox):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    sandbox = new_sandbox()
    shutil.copy(DEPLOY / "compose.yaml", sandbox.folder)
    check = ("docker-compose", "config", "--quiet")  # Parses only; needs no engine.
    assert "make-secrets" in sandbox.run(*check, env={"PROJECT": "."}, check=False).stderr
    sandbox.run(DEPLOY / "make-secrets", ".")
    assert sandbox.run(*check, env={"PROJECT": "."}).stderr == ""


def test_the_pods_are_unprivileged_bounded_and_use_tls():
    config = manifests()["ConfigMap", "mlpipe-dask"]
    assert config["data"] == SERVICES["dask-scheduler"]["environment"]
    for pod in pods():
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["resources"]["limits"]["memory"]
        assert {"configMapRef": {"name": config["metadata"]["name"]}} in container["envFrom"]
        assert {mount["name"] for mount in container["volumeMounts"]} == {volume["name"] for volume in pod["volumes"]}


def test_the_service_reaches_the_scheduler_and_no_pod_needs_an_operator():
    assert {kind for kind, _ in manifests()} == {"ConfigMap", "Deployment", "Service", "PersistentVolumeClaim"}
    service, scheduler = (manifests()[kind, "mlpipe-scheduler"]["spec"] for kind in ("Service", "Deployment"))
    assert service["type"] == "ClusterIP"
    assert service["selector"] == scheduler["selector"]["matchLabels"] == scheduler["template"]["metadata"]["labels"]
    ports = {port["name"]: port["containerPort"] for port in pods()[0]["containers"][0]["ports"]}
    assert [ports[port["targetPort"]] for port in service["ports"]] == [8786]


def test_dask_knows_every_option_that_the_files_give_it():
    from distributed.cli import dask_scheduler, dask_worker

    commands = [SERVICES[name]["command"].split() for name in ("dask-scheduler", "dask-worker")]
    commands += [pod["containers"][0]["args"] for pod in pods()[:2]]
    for _, program, *arguments in commands:
        command = {"scheduler": dask_scheduler.main, "worker": dask_worker.main}[program]
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {argument for argument in arguments if argument.startswith("--")} <= known


def test_dask_reads_the_settings_as_meant_and_never_pauses_a_worker():
    import dask

    settings = dask.config.collect_env(SERVICES["dask-worker"]["environment"])
    assert dask.config.get("distributed.worker.memory.pause", config=settings) is False


def test_every_python_that_is_claimed_suits_every_dependency_and_each_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    claimed = list(SpecifierSet(project["requires-python"]).filter(f"3.{minor}" for minor in range(30)))
    pins = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.M))
    for needed in map(Requirement, project["dependencies"]):
        suits = SpecifierSet(metadata(needed.name).get("Requires-Python", ""))
        assert list(suits.filter(claimed)) == claimed, needed.name
        assert pins[canonicalize_name(needed.name)] in needed.specifier

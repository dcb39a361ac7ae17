"""The files under cluster/, against the schemas of Ray, KubeRay and Kubernetes."""

import gzip
import shlex
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from ray.autoscaler._private.resource_demand_scheduler import _add_min_workers_nodes
from ray.autoscaler._private.util import prepare_config, validate_config, with_envs
from ray.serve.schema import ServeDeploySchema

from addictsim.cli import _parse
from addictsim.pipeline.job import Job, absolute_only
from addictsim.pipeline.options import Options, load_recipe

CLUSTER = Path(__file__).parents[2] / "cluster"
KUBERNETES = "1.34"


def manifest(name):
    return yaml.safe_load((CLUSTER / "kuberay" / f"{name}.yaml").read_text())


def clusters():
    return [manifest("ray-cluster")["spec"], manifest("ray-service")["spec"]["rayClusterConfig"]]


def templates(cluster):
    return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


def validate_pod(template):
    pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}, "template": template}
    kubernetes_validate.validate(pod, KUBERNETES, strict=True)


def closed(schema):
    """As the API server reads a CRD under strict validation: a field that is not declared is an error."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(inner) for name, inner in schema["properties"].items()}
        schema.setdefault("additionalProperties", schema.get("x-kubernetes-preserve-unknown-fields", False))
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key])
    return schema


@pytest.mark.parametrize("name", [path.stem for path in sorted(CLUSTER.glob("kuberay/ray-*.yaml"))])
def test_the_manifests_follow_kuberays_definitions(shared_data, name):
    resource = manifest(name)
    group, version = resource["apiVersion"].split("/")
    with gzip.open(shared_data / "kuberay" / f"{group}_{resource['kind'].lower()}s.yaml.gz") as stream:
        definition = yaml.load(stream, yaml.CSafeLoader)["spec"]
    (served,) = [own for own in definition["versions"] if own["name"] == version and own["served"]]
    validator = jsonschema.Draft4Validator(closed(served["schema"]["openAPIV3Schema"]))
    validator.validate(resource)
    spec = resource["spec"]
    nested = spec.get("rayClusterConfig", spec).get("workerGroupSpecs", [spec])[-1]
    nested["misspelled"] = 1
    with pytest.raises(jsonschema.ValidationError, match="'misspelled' was unexpected"):
        validator.validate(resource)


def test_pods_and_storage_follow_the_kubernetes_schema():
    kubernetes_validate.validate(manifest("storage"), KUBERNETES, strict=True)
    for cluster in clusters():
        for template in templates(cluster):
            validate_pod(template)
    template["spec"]["containers"][0]["volumeMount"] = []
    with pytest.raises(kubernetes_validate.ValidationError):
        validate_pod(template)


@pytest.mark.parametrize("cluster", clusters())
def test_every_pod_has_the_storage_and_the_cluster_a_token(cluster):
    assert cluster["authOptions"]["mode"] == "token" and cluster["rayVersion"] == ray.__version__
    for pod in (template["spec"] for template in templates(cluster)):
        assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == manifest("storage")["metadata"]["name"]
        assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == "/shared"


def test_rays_autoscaler_finds_room_for_every_recipe():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    resource = manifest("ray-cluster")
    resource["metadata"]["namespace"] = "default"
    groups = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]
    assert groups["cpu"]["min_workers"] == groups["a800"]["min_workers"] == 0
    one, most = groups["a800"]["resources"]["GPU"], groups["a800"]["max_workers"]
    gpus = {name: (recipe := load_recipe(name)).trainer_gpus + recipe.vllm_gpus for name in ("a800x4", "nodes")}
    assert gpus == {"a800x4": one, "nodes": one * most}


def test_the_job_and_the_service_name_real_commands_and_settings():
    spec = manifest("ray-job")["spec"]
    assert spec["clusterSelector"] == {"ray.io/cluster": manifest("ray-cluster")["metadata"]["name"]}
    program, command, *words, flag, recipe = shlex.split(spec["entrypoint"])
    assert (program, command, flag) == ("addictsim", "job", "--recipe")
    job = Job.of(*_parse(words), recipe, False, absolute_only)

    config = ServeDeploySchema.model_validate(yaml.safe_load(manifest("ray-service")["spec"]["serveConfigV2"]))
    (application,) = config.applications
    assert application.import_path in (CLUSTER.parent / "serve" / "config.yaml").read_text()
    assert application.args.pop("run") == job.folder
    Options("serve", application.args)
    for template in templates(clusters()[1]):
        assert "ADDICTSIM_TOKEN" in [variable["name"] for variable in template["spec"]["containers"][0]["env"]]


def test_the_launcher_config_follows_rays_schema():
    config = prepare_config(yaml.safe_load((CLUSTER / "launcher.yaml").read_text()))
    validate_config(config)
    assert config["max_workers"] == len(config["provider"]["worker_ips"])


def test_ray_up_starts_every_worker():
    config = prepare_config(yaml.safe_load((CLUSTER / "launcher.yaml").read_text()))
    # `ray up` exports this before each command. Here `ray` only prints what it would be started with.
    start = with_envs(config["head_start_ray_commands"], {"RAY_enable_autoscaler_v2": "1"})[-1]
    shown = subprocess.check_output(["bash", "-c", f"ray() {{ printenv RAY_enable_autoscaler_v2; }}; {start}"])
    assert shown.strip() == b"0"
    head, types = config["head_node_type"], config["available_node_types"]
    *_, added = _add_min_workers_nodes([{}], {head: 1}, types, config["max_workers"], head, [], None)
    assert added == {head: len(config["provider"]["worker_ips"])}

"""A kube-apiserver on loopback, and the part of a kubelet that turns a pod into command lines."""

import base64
import json
import os
import re
import secrets
import subprocess

from deploy_site import free_ports, run


class Cluster:
    """It has no nodes and no controllers: it validates, admits and stores."""

    def __init__(self, processes, folder, pki):
        clients, peers, port = free_ports(3)
        etcd, peer, token = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}", secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(pki / "ca.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "gpus"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        etcd_options = f"""--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
            --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} --logger=zap --log-level=error"""
        processes.start("etcd", *etcd_options.split(), cwd=folder, env=self.env)
        run("openssl", "genrsa", "-out", folder / "accounts.key")
        options = f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=tokens.csv
            --authorization-mode=RBAC --disable-admission-plugins=ServiceAccount --service-account-issuer=test"""
        files = [f"--tls-cert-file={pki / 'coordinator.crt'}", f"--tls-private-key-file={pki / 'coordinator.key'}"]
        files += ["--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"]
        with (folder / "apiserver.log").open("w") as log:
            processes.start("kube-apiserver", *options.split(), *files, cwd=folder, env=self.env, stderr=log)
        ready = ["kubectl", "get", "--raw", "/readyz"]
        processes.until(lambda: subprocess.run(ready, env=self.env, capture_output=True, check=False).returncode == 0)

    def kubectl(self, *args, **options):
        return run("kubectl", *args, env=self.env, **options)

    def helm(self, *args, **options):
        return run("helm", *args, env=self.env, **options)

    def create(self, *objects, options=(), ok=True):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("create", "--filename=-", *options, input=listed, ok=ok)

    def get(self, kinds, namespace):
        return json.loads(self.kubectl("get", kinds, "--namespace", namespace, "--output=json"))["items"]

    def pods(self, namespace="gpus"):
        """The pod spec of each workload, as the API server stores it, by component."""
        found = {}
        for item in self.get("daemonsets,deployments,cronjobs", namespace):
            spec = item["spec"].get("jobTemplate", item)["spec"]
            found[item["metadata"]["labels"]["app.kubernetes.io/component"]] = spec["template"]["spec"]
        return found


class Kubelet:
    """Volumes become folders, and the paths in a container's arguments and variables follow them."""

    def __init__(self, cluster, site, namespace="gpus"):
        self.site = site
        self.secrets = {item["metadata"]["name"]: item["data"] for item in cluster.get("secrets", namespace)}

    def secret(self, name, key):
        return base64.b64decode(self.secrets[name][key]).decode()

    def folder(self, container, volume):
        name = volume.get("persistentVolumeClaim", {}).get("claimName", f"{container['name']}-{volume['name']}")
        folder = self.site.folder / name
        folder.mkdir(exist_ok=True)
        for source in volume.get("projected", {}).get("sources", []):
            for item in source["secret"]["items"]:
                (folder / item["path"]).write_text(self.secret(source["secret"]["name"], item["key"]))
                (folder / item["path"]).chmod(volume["projected"]["defaultMode"] | 0o200)
        return folder

    def launch(self, pod, name):
        """A container's command line and variables."""
        [container] = [each for each in pod.get("initContainers", []) + pod["containers"] if each["name"] == name]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        mounts = {
            each["mountPath"]: self.folder(container, volumes[each["name"]]) for each in container["volumeMounts"]
        }

        def resolve(text):
            assert "$(" not in text.replace("$$", ""), "Kubernetes would expand this"
            # A path on no volume is a KeyError, as the root file system is read-only.
            text = re.sub(r"(^|=)(/\w+)", lambda found: f"{found[1]}{mounts[found[2]]}", text.replace("$$", "$"))
            return self.site.on_loopback(text)

        def value(variable):
            match variable:
                case {"valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}:
                    return "node-7"
                case {"valueFrom": {"secretKeyRef": source}}:
                    return self.secret(source["name"], source["key"])
            return resolve(variable["value"])

        command = [resolve(word) for word in container["command"] + container.get("args", [])]
        return command, {variable["name"]: value(variable) for variable in container.get("env") or []}

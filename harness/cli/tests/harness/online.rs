//! Registries and chart repositories. The node image is there already, so only the test's own servers are asked.

use std::process::Command;

use serde_json::{Value, json};

use crate::servers::*;
use crate::support::*;

/// A registry with one image that the engine lacks, and a Docker configuration with no login.
struct Remote {
    workdir: Workdir,
    registry: Registry,
    digest: String,
}

impl Remote {
    fn new() -> Self {
        node_image();
        let workdir = Workdir::new();
        let registry = Registry::start(&workdir);
        let mut remote = Self { workdir, registry, digest: String::new() };
        let (port, tag) = (remote.registry.port, format!("127.0.0.1:{}/shell:1", remote.registry.port));
        import_shell(&remote.workdir, &tag);
        let _local = Undo::docker(&["rmi", &tag]);
        remote.log_in(port);
        let pushed = remote.docker(&["push", &tag]);
        remote.digest = pushed.split_whitespace().rfind(|word| word.starts_with("sha256:")).unwrap().into();
        remote.docker(&["logout", &format!("127.0.0.1:{port}")]);
        remote
    }

    fn docker(&self, arguments: &[&str]) -> String {
        printed(Command::new("docker").args(arguments).env("DOCKER_CONFIG", self.workdir.path("docker")))
    }

    fn log_in(&self, port: u16) {
        self.docker(&["login", "--username", USER, "--password", PASSWORD, &format!("127.0.0.1:{port}")]);
    }

    #[track_caller]
    fn exits(&self, status: i32, arguments: &[&str]) -> String {
        let mut command = self.workdir.command(arguments);
        command.env("DOCKER_CONFIG", self.workdir.path("docker")).env("HELM_CACHE_HOME", self.workdir.path("helm"));
        exits(status, command.env("HUBSPOKE_OFFLINE", "0").env("PATH", search_path()))
    }
}

/// Steps that start a pod and wait until it runs.
fn start_pod(name: &str, image: &str) -> [Value; 2] {
    let mut pod = shell_pod(name, "read -r");
    pod["spec"]["containers"][0]["image"] = image.into();
    [json!({"apply": {"cluster": "main", "manifest": pod}}), pod_has(name, json!({"phase": "Running"}))]
}

fn pod_has(name: &str, status: Value) -> Value {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "status": status});
    json!({"eventually": {"within": "2m", "cluster": "main", "object": pod}})
}

fn scenario(cluster: Value, images: Value, steps: &[Value]) -> String {
    json!({"name": "s", "clusters": {"main": cluster}, "images": images, "steps": steps}).to_string()
}

/// Versions 1.0.0 and 2.0.0 of a chart whose ConfigMap holds its version. Returns the repository's URL.
fn serve_charts(workdir: &Workdir) -> String {
    workdir.write("chart/Chart.yaml", "{apiVersion: v2, name: note, version: 0.0.0}");
    workdir.write(
        "chart/templates/note.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\ndata: {version: {{ .Chart.Version }} }",
    );
    let helm = |arguments: &[&str]| printed(tool("helm").args(arguments).current_dir(workdir.path("")));
    for version in ["1.0.0", "2.0.0"] {
        helm(&["package", "chart", "--destination=charts", "--version", version]);
    }
    helm(&["repo", "index", "charts"]);
    format!("http://127.0.0.1:{}", files_of(workdir.path("charts")))
}

#[test]
fn images_and_charts_come_from_their_servers() {
    let remote = Remote::new();
    let slow = slow_line_to(remote.registry.port);
    let (by_tag, by_digest) =
        (format!("127.0.0.1:{slow}/shell:1"), format!("127.0.0.1:{}/shell@{}", remote.registry.port, remote.digest));
    let _pulled = [Undo::docker(&["rmi", &by_tag]), Undo::docker(&["rmi", &by_digest])];
    let chart = json!({"cluster": "main", "release": "r", "namespace": "default", "chart": "note", "version": "1.0.0", "repo": serve_charts(&remote.workdir)});
    let installed =
        json!({"eventually": {"cluster": "main", "object": config_map("note", json!({"version": "1.0.0"}))}});
    let steps =
        [start_pod("a", "${images.a}"), start_pod("b", "${images.b}"), [json!({"helm": chart}), installed]].concat();
    remote.workdir.write("s.yaml", scenario(json!({}), json!({"a": {}, "b": {}}), &steps));
    let run = ["run", "s.yaml", &format!("--image=a={by_tag}"), &format!("--image=b={by_digest}")];

    assert_has(&remote.exits(3, &run), &[&format!("run `docker login 127.0.0.1:{slow}`")]);
    remote.log_in(slow);
    remote.log_in(remote.registry.port);
    let said = remote.exits(0, &run);
    assert_has(&said, &[&format!("pulling {by_tag}: "), " MiB", &format!("pulling {by_digest}")]);
    assert!(!said.contains(PASSWORD));
}

#[test]
fn a_pull_that_breaks_off_fails_the_run_and_leaves_no_image() {
    let remote = Remote::new();
    let port = broken_line_to(remote.registry.port);
    remote.log_in(port);
    let image = format!("127.0.0.1:{port}/shell:1");
    remote.workdir.write("s.yaml", scenario(json!({}), json!({"a": {}}), &start_pod("a", "${images.a}")));
    let said = remote.exits(3, &["run", "s.yaml", &format!("--image=a={image}")]);
    assert_has(&said, &[&format!("cannot pull {image}"), "EOF"]);
    assert_eq!(docker(&["images", "--quiet", &image]), "");
}

/// Addresses that are kept for documentation. Only a container of the test's own has them.
const ALLOWED: &str = "192.0.2.5";
const CLOSED: &str = "198.51.100.5";

/// As another test suite meets a cluster: through its kubeconfig, with images by their own names.
#[test]
fn a_kept_cluster_gets_images_by_load_or_from_where_it_may_pull() {
    let remote = Remote::new();
    remote.workdir.write("s.yaml", scenario(json!({}), json!({}), &[]));
    remote.exits(0, &["run", "s.yaml", "--keep", &format!("--allow-pulls={ALLOWED}")]);
    let Kept(run) = &Kept(remote.workdir.run_id());
    let kept = remote.workdir.events().into_iter().find(|event| event["event"] == "kept").unwrap();
    serve_from_outside(&remote.workdir, run);

    remote.log_in(remote.registry.port);
    let by_digest = format!("127.0.0.1:{}/shell@{}", remote.registry.port, remote.digest);
    let saved = format!("team/saved:{run}");
    let _images = [Undo::docker(&["rmi", &by_digest]), Undo::docker(&["rmi", &saved])];
    import_shell(&remote.workdir, &saved);
    docker(&["save", "--output", remote.workdir.path("saved.tar").to_str().unwrap(), &saved]);
    assert_has(&remote.exits(2, &["load", run, "saved.tar", "--cluster=mian"]), &["main"]);
    assert_has(&remote.exits(2, &["load", run, "absent.tar"]), &["absent.tar"]);
    assert_has(&remote.exits(2, &["load", "0", "saved.tar"]), &["kept run"]);
    assert_has(&remote.exits(0, &["load", run, "saved.tar", &by_digest]), &["loaded into main"]);

    let pulled = format!("{ALLOWED}/shell:1");
    let mut caller = shell_pod("caller", &format!(": </dev/tcp/{ALLOWED}/443"));
    caller["spec"]["containers"][0]["image"] = pulled.as_str().into();
    caller["spec"]["restartPolicy"] = "Never".into();
    let [start_denied, _] = start_pod("denied", &format!("{CLOSED}/shell:1"));
    let steps = [
        start_pod("saved", &saved),
        start_pod("digest", &by_digest),
        start_pod("pulled", &pulled),
        [
            start_denied,
            pod_has("denied", json!({"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]})),
        ],
        [json!({"apply": {"cluster": "main", "manifest": caller}}), pod_has("caller", json!({"phase": "Failed"}))],
    ];
    remote.workdir.write("s.yaml", scenario(json!({"kubeconfig": kept["clusters"][0][1]}), json!({}), &steps.concat()));
    remote.exits(0, &["run", "s.yaml", "--out=pods"]);
}

/// Serves the workdir's registry over TLS, at two addresses outside the run's subnet, from a container inside it.
fn serve_from_outside(workdir: &Workdir, run: &str) {
    let mut certify = Command::new("openssl");
    certify.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -keyout key.pem -out registry.crt".split(' '));
    printed(
        certify.arg("-addext").arg(format!("subjectAltName=IP:{ALLOWED},IP:{CLOSED}")).current_dir(workdir.path("")),
    );
    let mut config = registry_config("/workdir/registry".into(), ":443");
    config["http"]["tls"] = json!({"certificate": "/workdir/registry.crt", "key": "/workdir/key.pem"});
    workdir.write("outside.yml", config.to_string());

    let program = printed(tool("which").arg("docker-registry"));
    let serve = format!(
        "ip address add {ALLOWED} dev eth0; ip address add {CLOSED} dev eth0; exec /serve serve /workdir/outside.yml"
    );
    let mut start = Command::new("docker");
    start.args(["run", "--detach", "--cap-add=NET_ADMIN", "--entrypoint=sh"]);
    start.args([format!("--label=hubspoke.run={run}"), format!("--network=hubspoke-{run}")]);
    start.args([
        format!("--volume={}:/workdir:ro", workdir.path("").display()),
        format!("--volume={program}:/serve:ro"),
    ]);
    printed(start.args([&node_image(), "-ec", &serve]));

    let node = node(run, "main");
    // containerd reads the authorities at its first pull.
    docker(&["cp", workdir.path("registry.crt").to_str().unwrap(), &format!("{node}:/etc/ssl/certs/")]);
    let route = format!(
        "ip route add {ALLOWED} dev eth0; ip route add {CLOSED} dev eth0
        timeout 60 bash -c 'until : </dev/tcp/{ALLOWED}/443; do sleep 0.1; done'"
    );
    docker(&["exec", &node, "sh", "-ec", &route]);
}

//! Container engines that differ from the one that runs the tests. No cluster boots: a relay in front of the real engine
//! changes one of its answers, and small images stand in for the node image and for Rust's.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use hubspoke::PROGRAM_MARKER;
use hubspoke_test_support::{binaries, repository};
use serde_json::{Value, json};

use crate::support::*;

/// The architecture of this machine and another one, and the other one's number in an ELF header.
const ARCHITECTURES: (&str, &str, u8) =
    if cfg!(target_arch = "aarch64") { ("arm64", "amd64", 62) } else { ("amd64", "arm64", 183) };
const OWN: &str = ARCHITECTURES.0;
const OTHER: &str = ARCHITECTURES.1;

/// A socket that leads to the real engine, except for requests whose path ends in a given way.
struct Relay {
    dir: tempfile::TempDir,
    requests: Arc<Mutex<String>>,
}

impl Relay {
    fn answering(path_end: &str, body: impl Into<Vec<u8>>) -> Self {
        let relay = Self { dir: tempfile::tempdir().unwrap(), requests: Arc::default() };
        let listener = UnixListener::bind(relay.dir.path().join("engine")).unwrap();
        let engine = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).replace("unix://", "");
        let body: Vec<u8> = body.into();
        let answer = [format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).into_bytes(), body].concat();
        let (path_end, requests) = (path_end.to_owned(), relay.requests.clone());
        let handle = move |mut client: UnixStream| -> std::io::Result<()> {
            let mut server = UnixStream::connect(&engine)?;
            let (mut answers, mut to_client) = (server.try_clone()?, client.try_clone()?);
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut answers, &mut to_client);
                to_client.shutdown(Shutdown::Both)
            });
            let mut buffer = vec![0; 64 << 10];
            while let length @ 1.. = client.read(&mut buffer)? {
                let request = String::from_utf8_lossy(&buffer[..length]);
                requests.lock().unwrap().push_str(&request);
                let path = request.strip_prefix("GET ").and_then(|rest| rest.split([' ', '?']).next());
                if path.is_some_and(|path| path.ends_with(&path_end)) {
                    client.write_all(&answer)?;
                } else {
                    server.write_all(&buffer[..length])?;
                }
            }
            server.shutdown(Shutdown::Write)
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let handle = handle.clone();
                std::thread::spawn(move || handle(client));
            }
        });
        relay
    }

    fn host(&self) -> String {
        format!("unix://{}", self.dir.path().join("engine").display())
    }
}

/// An image with this machine's shell and the workdir's `bin`, which claims to be built for some architecture.
struct SmallImage {
    tag: String,
    _removal: Undo,
}

impl SmallImage {
    fn import(workdir: &Workdir, architecture: &str) -> Self {
        workdir.write("bin/unique", workdir.path("").display().to_string());
        let pack = "programs='/bin/sh /bin/sleep /bin/mkdir /bin/cp'; chmod +x bin/*
            tar --dereference --hard-dereference -cf root.tar bin $programs $(ldd $programs | grep -o '/[^ ]*lib[^ ]*' | sort -u)";
        printed(Command::new("sh").args(["-ec", pack]).current_dir(workdir.path("")));
        let tag = format!("hubspoke-test:{}-{architecture}", workdir.path("").file_name().unwrap().display());
        let tag = tag.replace(' ', "-");
        // `docker import` ignores `--platform` in Docker 20.10.
        let layer = printed(Command::new("sha256sum").arg("root.tar").current_dir(workdir.path("")));
        let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", &layer[..64])]});
        let config = json!({"Entrypoint": ["/bin/sh", "-c"], "Env": ["PATH=/bin"]});
        let config = json!({"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs});
        workdir.write("config.json", config.to_string());
        let manifest = json!([{"Config": "config.json", "Layers": ["root.tar"], "RepoTags": [tag]}]);
        workdir.write("manifest.json", manifest.to_string());
        let load = "tar -c manifest.json config.json root.tar | docker load";
        printed(Command::new("sh").args(["-ec", load]).current_dir(workdir.path("")));
        Self { _removal: Undo::docker(&["rmi", &tag]), tag }
    }
}

fn scenario(image: Value) -> Workdir {
    let load = json!({"load": {"cluster": "main", "images": ["${images.app}"]}});
    Workdir::with(
        &json!({"name": "s", "clusters": {"main": {}}, "images": {"app": image}, "steps": [load]}).to_string(),
    )
}

fn prepare(workdir: &Workdir, node: &SmallImage) -> Command {
    let mut command = workdir.command(&["prepare", "s.yaml", "--offline", "--node-image", &node.tag]);
    command.env("HUBSPOKE_CACHE", workdir.path("cache"));
    command
}

/// The header of a static program for the other architecture, followed by `marker`.
fn foreign_program(marker: &str) -> Vec<u8> {
    let mut header = vec![0; 64];
    header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    header[18] = ARCHITECTURES.2;
    [&header, marker.as_bytes()].concat()
}

/// This is what happens on macOS, where the programs next to the CLI cannot run in a node either.
#[test]
fn for_another_architecture_the_programs_are_found_or_built() {
    let mut version: Value = serde_json::from_str(&docker(&["version", "--format={{json .Server}}"])).unwrap();
    version["Arch"] = OTHER.into();
    let relay = Relay::answering("/version", version.to_string());
    let workdir = scenario(json!({"binary": "hubspoke-controllers"}));
    workdir.write("bin/program", foreign_program(PROGRAM_MARKER));
    workdir.write("bin/rustc", "#!/bin/sh\necho triple");
    workdir.write(
        "bin/cargo",
        r#"#!/bin/sh -e
        test -f Cargo.lock -a -f harness/cli/src/bin/hubspoke-proxy.rs
        mkdir -p target/triple/release
        while [ $# != 0 ]; do [ "$1" != --bin ] || cp /bin/program "target/triple/release/$2"; shift; done"#,
    );
    let image = SmallImage::import(&workdir, OTHER);
    let prepare = |status, rust_image: &str| {
        let mut command = prepare(&workdir, &image);
        command.env("PATH", format!("{}:{}", workdir.path("path").display(), search_path()));
        exits(status, command.env("DOCKER_HOST", relay.host()).env("HUBSPOKE_RUST_IMAGE", rust_image))
    };
    let (no_image, name) = ("hubspoke-test:absent", format!("hubspoke-controllers-linux-{OTHER}"));
    let on_path = format!("path/{name}");

    assert_has(&prepare(3, no_image), &["cannot build hubspoke-controllers", no_image, &format!("named {name}")]);
    workdir.write(&on_path, foreign_program(PROGRAM_MARKER));
    prepare(0, no_image);
    workdir.write(&on_path, foreign_program("hubspoke-program-version=0.0.1;"));
    assert_has(&prepare(3, no_image), &[&format!("{on_path} has version 0.0.1")]);
    assert_has(&prepare(0, &image.tag), &["building hubspoke-", "ready: app"]);
    assert_eq!(docker(&["ps", "--all", "--quiet", &format!("--filter=ancestor={}", image.tag)]), "");
    // All the programs are in the cache now.
    workdir.write("s.yaml", workdir.read("s.yaml").replace("hubspoke-controllers", "hubspoke-proxy"));
    assert_has(&prepare(0, no_image), &["ready: app"]);
}

#[test]
fn every_program_that_runs_in_a_node_has_the_version_marker() {
    for source in files_under(&repository().join("harness/cli/src/bin")) {
        let program = binaries().join(source.file_stem().unwrap());
        if !program.ends_with("hubspoke") {
            printed(Command::new("grep").args(["-qF", PROGRAM_MARKER]).arg(program));
        }
    }
}

#[test]
fn an_installed_program_of_another_version_is_refused() {
    let workdir = scenario(json!({"binary": "hubspoke-proxy"}));
    let image = SmallImage::import(&workdir, OWN);
    assert_has(&exits(0, &mut prepare(&workdir, &image)), &["ready: app"]);

    workdir.write("path/hubspoke-proxy", "hubspoke-program-version=0.0.1;");
    printed(Command::new("cp").arg(binaries().join("hubspoke")).arg(workdir.path("bin")));
    let mut alone = Command::new(workdir.path("bin/hubspoke"));
    alone.args(prepare(&workdir, &image).get_args()).current_dir(workdir.path(""));
    alone.env("PATH", format!("{}:/usr/bin:/bin", workdir.path("path").display()));
    assert_has(&exits(3, &mut alone), &["path/hubspoke-proxy has version 0.0.1", "cargo install"]);
}

#[test]
fn an_image_for_another_architecture_is_refused() {
    let workdir = scenario(json!({}));
    let (own, other) = (SmallImage::import(&workdir, OWN), SmallImage::import(&workdir, OTHER));
    docker(&["save", "--output", workdir.path("other.tar").to_str().unwrap(), &other.tag]);
    let cause = format!("built for linux/{OTHER}, and the engine runs linux/{OWN}");
    for (node, app, culprit) in
        [(&own, &*other.tag, &*other.tag), (&own, "other.tar", "other.tar"), (&other, &own.tag, "--node-image")]
    {
        assert_has(&exits(3, prepare(&workdir, node).arg(format!("--image=app={app}"))), &[culprit, &cause]);
    }

    // An existing cluster pulls the image itself.
    workdir.write("kubeconfig", "{}");
    let apply = json!({"apply": {"cluster": "main", "manifest": config_map("a", json!({"image": "${images.app}"}))}});
    let clusters = json!({"main": {"kubeconfig": "kubeconfig"}});
    let images = json!({"app": {"ref": other.tag}});
    workdir.write("s.yaml", json!({"name": "s", "clusters": clusters, "images": images, "steps": [apply]}).to_string());
    assert_has(&exits(0, &mut prepare(&workdir, &own)), &["ready: app"]);
}

/// Docker's containerd store saves such an archive for an image that shares its layers with another.
#[test]
fn an_image_that_the_engine_saves_without_layers_is_exported_whole() {
    let workdir = scenario(json!({}));
    let image = SmallImage::import(&workdir, OWN);
    workdir.write("index.json", json!({"manifests": [{"digest": "sha256:0a"}]}).to_string());
    let tar = |arguments: &[&str]| printed(Command::new("tar").args(arguments).current_dir(workdir.path("")));
    tar(&["-cf", "incomplete.tar", "index.json"]);
    let refusal = exits(2, prepare(&workdir, &image).arg("--image=app=incomplete.tar"));
    assert_has(&refusal, &["incomplete.tar: it lacks the manifest", "Give the image's reference"]);

    let relay = Relay::answering("/get", std::fs::read(workdir.path("incomplete.tar")).unwrap());
    for _ in 0..2 {
        exits(0, prepare(&workdir, &image).arg(format!("--image=app={}", image.tag)).env("DOCKER_HOST", relay.host()));
    }
    let [archive] = &files_under(&workdir.path("cache/images"))[..] else {
        panic!("the archive's name must be stable")
    };
    let manifest: Value = serde_json::from_str(&tar(&["-xOf", archive.to_str().unwrap(), "manifest.json"])).unwrap();
    let tag = manifest[0]["RepoTags"][0].as_str().unwrap();
    let original = docker(&["inspect", "--format={{.Id}}", &image.tag]);
    let _images = [Undo::docker(&["rmi", tag]), Undo::docker(&["rmi", &original])];
    docker(&["load", "--input", archive.to_str().unwrap()]);
    let unique = docker(&["run", "--rm", "--network=none", tag, "read -r line </bin/unique; echo \"$line\""]);
    assert_eq!(unique, workdir.read("bin/unique"));
}

#[test]
fn the_network_has_the_mtu_of_the_default_bridge() {
    let relay = Relay::answering("/networks/bridge", r#"{"Options": {"com.docker.network.driver.mtu": "1380"}}"#);
    let workdir = Workdir::with("{name: s, clusters: {main: {}}, steps: []}");
    // The node exits at once, but its network is created first.
    let node = SmallImage::import(&workdir, OWN);
    exits(3, workdir.command(&["run", "s.yaml", "--node-image", &node.tag]).env("DOCKER_HOST", relay.host()));
    assert!(relay.requests.lock().unwrap().contains(r#""com.docker.network.driver.mtu":"1380""#));
}

use std::fmt::Debug;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use hubspoke::{Check, Clusters, Options};
use hubspoke_test_support::{binaries, out, repository};
use rstest::fixture;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub const BRIEF: Duration = Duration::from_millis(700);
pub const LONG: Duration = Duration::from_secs(120);

/// One cluster, and then a step that waits for as long as a test needs.
pub const WAITING: &str = "
name: waiting
clusters: {main: {}}
variants: {only: {expect: reproduced}}
steps:
  - name: wait
    judge:
      within: 5m
      symptom: [{cluster: main, object: {apiVersion: v1, kind: Namespace}}]
      healthy: [{cluster: main, absent: {apiVersion: v1, kind: Namespace}}]
";

pub fn options() -> Options {
    Options::new().out(out(std::thread::current().name().unwrap()))
}

pub fn greeter_stack() -> String {
    repository().join("scenarios/examples/greeter").display().to_string()
}

/// A cluster `main`, whose stack has the image `shell`.
#[fixture]
pub async fn one_cluster() -> Clusters {
    Clusters::boot(&["main"], &options().stack(greeter_stack())).await.unwrap()
}

/// The bundled stack, with a spoke whose lease runs out after ten seconds.
#[fixture]
pub async fn joined() -> Clusters {
    let mut clusters = Clusters::boot(&["hub", "spoke"], &options()).await.unwrap();
    clusters.install("hub", "hub", json!({})).await.unwrap();
    clusters.import("hub", "spoke", json!({"leaseDurationSeconds": 2})).await.unwrap();
    clusters
}

pub fn config_map(name: &str, data: Value) -> Value {
    let mut object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": name}});
    if !data.is_null() {
        object["data"] = data;
    }
    object
}

pub fn has(name: &str) -> Check {
    Check::object("main", config_map(name, Value::Null))
}

/// A pod that runs `script` in bash, where `read` waits because the input stays open.
pub fn shell_pod(name: &str, script: &str) -> Value {
    let container = json!({"name": "shell", "image": "${images.shell}", "stdin": true, "args": ["-c", script]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": {"containers": [container]}})
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in:\n{text}"));
}

/// Returns the message.
#[track_caller]
pub fn fails<T: Debug>(result: hubspoke::Result<T>, parts: &[&str]) -> String {
    let message = result.expect_err("the step had to fail").to_string();
    assert_has(&message, parts);
    message
}

#[track_caller]
pub fn wait_until(what: &str, limit: Duration, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !condition() {
        assert!(Instant::now() < deadline, "waited {limit:?} for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; `ci/setup` installs the tools"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// With the tools that `ci/setup` has put under `target`.
pub fn search_path() -> String {
    format!("{}:{}", repository().join("target/tools/bin").display(), std::env::var("PATH").unwrap())
}

pub fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", search_path());
    command
}

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    printed(Command::new("docker").args(arguments))
}

/// The ids of the run's containers, networks and volumes.
pub fn holdings(run: &str) -> Vec<String> {
    let filter = format!("--filter=label=hubspoke.run={run}");
    let lists = [["ps", "--all"], ["network", "ls"], ["volume", "ls"]]
        .map(|[noun, all]| docker(&[noun, all, "--quiet", &filter]));
    lists.iter().flat_map(|list| list.lines()).map(Into::into).collect()
}

pub fn node(run: &str, cluster: &str) -> String {
    format!("hubspoke-{run}-{cluster}-control-plane")
}

/// Whether a process in the node `container` can connect to `target`, which is written `ADDRESS/PORT`.
pub fn can_connect(container: &str, target: &str) -> bool {
    let script = format!("timeout 2 bash -c ': </dev/tcp/{target}' 2>/dev/null && echo yes || echo no");
    docker(&["exec", container, "sh", "-c", &script]) == "yes"
}

/// A directory to run the CLI in. Its name has a space, as some users' do.
pub struct Workdir(tempfile::TempDir);

impl Workdir {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("a workdir ").tempdir().unwrap())
    }

    pub fn with(scenario: &str) -> Self {
        let workdir = Self::new();
        workdir.write("s.yaml", scenario);
        workdir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binaries().join("hubspoke"));
        command.args(arguments).current_dir(self.0.path());
        command
    }

    /// Returns all that it printed.
    #[track_caller]
    pub fn exits(&self, status: i32, arguments: &[&str]) -> String {
        exits(status, &mut self.command(arguments))
    }

    pub fn start(&self, arguments: &[&str]) -> Running<'_> {
        let log = File::create(self.path("printed")).unwrap();
        // Under `nohup` it would inherit that a hang-up is ignored.
        let mut command = Command::new("env");
        command.arg("--default-signal=HUP").arg(binaries().join("hubspoke")).args(arguments).current_dir(self.0.path());
        Running { child: command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(), workdir: self }
    }

    /// The first run in report.json.
    pub fn report(&self) -> Value {
        let report: Value =
            serde_json::from_slice(&std::fs::read(self.path("hubspoke-out/report.json")).unwrap()).unwrap();
        assert_eq!(report["format"], 1);
        report["runs"][0].clone()
    }

    pub fn events(&self) -> Vec<Value> {
        let logs = files_under(&self.path("hubspoke-out")).into_iter().filter(|file| file.ends_with("events.jsonl"));
        let text: String = logs.map(|log| std::fs::read_to_string(log).unwrap()).collect();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn run_id(&self) -> String {
        self.events().iter().find_map(|event| event["run"].as_str().map(Into::into)).expect("a run has begun")
    }
}

#[track_caller]
pub fn exits(status: i32, command: &mut Command) -> String {
    let Output { status: actual, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert_eq!(actual.code(), Some(status), "{text}");
    text
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Killed when dropped, so that a failed test leaves its clusters to the reaper.
pub struct Running<'a> {
    pub child: Child,
    workdir: &'a Workdir,
}

impl Running<'_> {
    /// Returns the run's id. There is no limit: the run may be waiting for a slot.
    pub fn reach(&mut self, event: &str) -> String {
        wait_until(event, Duration::from_secs(3600), || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended early:\n{}", self.printed());
            self.workdir.events().iter().any(|one| one["event"] == event)
        });
        self.workdir.run_id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn exits(&mut self, status: i32) -> String {
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.printed());
        self.printed()
    }

    fn printed(&self) -> String {
        self.workdir.read("printed")
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Removes a kept run, also when the test fails.
pub struct Kept(pub String);

impl Drop for Kept {
    fn drop(&mut self) {
        let _ = Workdir::new().command(&["down", &self.0]).output();
    }
}

/// Runs a `docker` command when dropped.
pub struct Undo(pub Vec<String>);

impl Undo {
    pub fn docker(arguments: &[&str]) -> Self {
        Self(arguments.iter().map(ToString::to_string).collect())
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(&self.0).output();
    }
}

/// Gives the engine an image that runs bash, and returns its id. No other image has its layer.
pub fn import_shell(workdir: &Workdir, tag: &str) -> String {
    workdir.write("tag", tag);
    let pack = "tar --dereference -cf root.tar tag /bin/bash $(ldd /bin/bash | grep -o '/[^ ]*')";
    printed(Command::new("sh").args(["-c", pack]).current_dir(workdir.path("")));
    docker(&["import", r#"--change=ENTRYPOINT ["/bin/bash"]"#, workdir.path("root.tar").to_str().unwrap(), tag])
}

/// The same program with another digest.
pub fn patched(program: impl AsRef<Path>) -> Vec<u8> {
    let mut content = std::fs::read(program).unwrap();
    content.push(0);
    content
}

pub fn patched_bash() -> Vec<u8> {
    patched(printed(tool("which").arg("bash")))
}

/// The id of the node image, which is the one image that every machine has.
pub fn node_image() -> String {
    let ready = Workdir::with(WAITING).exits(0, &["prepare", "s.yaml"]);
    ready.lines().find(|line| line.starts_with("ready: node ")).unwrap().rsplit(' ').next().unwrap().into()
}

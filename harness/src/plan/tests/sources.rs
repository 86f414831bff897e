//! Tests where `apply` gets its objects, and how it edits them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use super::*;

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  hostname: {{name}}
  containers: [{name: a, image: 'r.io/library/redis:7'}, {name: b, image: redis-exporter}]
";

fn applying(keys: &str) -> Files {
    Files::scenario(&format!("steps: [apply: {{cluster: hub, {keys}}}]")).with("pod.yaml", POD)
}

fn names(objects: &[Value]) -> Value {
    objects.iter().map(|object| object["metadata"]["name"].clone()).collect()
}

#[test]
fn placeholders_images_and_patches_edit_the_objects() {
    let edits =
        r#"replace: {"{{name}}": "a\nb: c"}, images: {redis: "new:1"}, patches: [{kind: Pod, spec: {hostPID: true}}]"#;
    let containers = json!([{"name": "a", "image": "new:1"}, {"name": "b", "image": "redis-exporter"}]);
    let expected = json!({"hostname": "a\nb: c", "containers": containers, "hostPID": true});
    assert_eq!(applying(&format!("file: pod.yaml, {edits}")).objects()[0]["spec"], expected);
}

#[rstest]
#[case("images: {edis: a}", "unknown image in these manifests `edis`")]
#[case("images: {'redis:7': a}", "without its tag")]
#[case("patches: [{kind: Pod, metadata: {name: wbe}}]", "selects none")]
#[case("patches: [{kind: Pod, name: other, $patch: delete}]", "goes only with")]
#[case("patches: [{kind: Pod, spec: {hostnme: null}}]", "removes /spec/hostnme")]
#[case("patches: [{spec: {}}]", "needs the `kind`")]
#[case("patches: [{kind: Pod, $patch: delete}]", "holds no objects")]
#[case("url: 'http://127.0.0.1'", "exactly one of")]
fn an_edit_that_has_no_effect_is_refused(#[case] keys: &str, #[case] message: &str) {
    applying(&format!("file: pod.yaml, replace: {{'{{{{name}}}}': a}}, {keys}")).is_refused(message);
}

#[test]
fn a_placeholder_has_to_exist() {
    applying("file: pod.yaml, replace: {'{{name}}': a, '{{nmae}}': a}").is_refused("do not contain `{{nmae}}`");
    let in_a_comment =
        applying("file: c.yaml, replace: {MODE: a}").with("c.yaml", &(config_map("{name: a}") + " # MODE"));
    in_a_comment.is_refused("do not contain `MODE`");
}

#[test]
fn namespaces_come_first() {
    let files = applying("file: all").with("all/a.yaml", &config_map("{name: a}"));
    let files = files.with("all/b.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: b}}");
    assert_eq!(names(&files.objects()), json!(["b", "a"]));
}

#[rstest]
#[case("file: repo/old/m.yaml, revision: v1", Ok("old"))]
#[case("file: repo/old, revision: v1", Ok("old"))]
#[case("file: repo/new.yaml, revision: ''", Ok("new"))]
#[case("file: repo/new.yaml, revision: v1", Err("git has nothing at"))]
#[case("file: repo/old, revision: v2", Err("git fetch --tags"))]
fn a_revision_is_read_without_the_working_tree(#[case] keys: &str, #[case] expected: Result<&str, &str>) {
    let files = applying(keys).with("repo/old/m.yaml", &config_map("{name: old}"));
    let script =
        "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a && git tag v1 && rm -r old";
    assert!(
        Command::new("sh").args(["-c", script]).current_dir(files.0.path().join("repo")).status().unwrap().success()
    );
    let files = files.with("repo/new.yaml", &config_map("{name: new}"));
    match expected {
        Ok(name) => assert_eq!(names(&files.objects()), json!([name])),
        Err(message) => files.is_refused(message),
    }
}

#[test]
fn a_url_is_downloaded_once() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        for (status, connection) in [200, 404].into_iter().zip(server.incoming()) {
            let mut connection = connection.unwrap();
            BufReader::new(&connection).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(connection, "HTTP/1.0 {status} \r\n\r\n\u{feff}{}\r\n", config_map("{name: a}")).unwrap();
        }
    });
    let files = applying(&format!("url: 'http://{address}/a.yaml'"));
    assert_eq!([names(&files.objects()), names(&files.objects())], [json!(["a"]), json!(["a"])]);
    applying(&format!("url: 'http://{address}/b.yaml'")).is_refused("there is no file at");
    let error =
        applying("url: 'https://manifests.invalid/a.yaml'").plan(&Options::new().offline()).map(drop).unwrap_err();
    assert!(error.to_string().contains("offline"), "{error}");
}

#[rstest]
#[case("patch: {cluster: hub, object: OBJECT, type: json}", "needs `operations`")]
#[case("patch: {cluster: hub, object: OBJECT, operations: [{op: delete, path: /a}]}", "`delete`")]
#[case("patch: {cluster: hub, object: {<<: OBJECT, data: {}}, operations: [{op: remove, path: /a}]}", "takes only")]
#[case("commit: {cluster: hub, repository: apps, files: {../a: b}}", "not a path in a repository")]
#[case("commit: {cluster: hub, repository: apps}", "has no files")]
#[case("commit: {cluster: hub, repository: Apps, files: {a: b}}", "cannot name a Service")]
#[case("certificate: {cluster: hub, namespace: a, secret: b}", "needs `service` or `hosts`")]
#[case("save: {as: a, value: object.metadata}", "object")]
#[case("save: {as: a, list: true, value: '1'}", "`list` goes with `object`")]
fn a_step_that_cannot_work_is_refused(#[case] step: &str, #[case] message: &str) {
    Files::scenario(&format!("steps: [{}]", step.replace("OBJECT", &config_map("{name: a}")))).is_refused(message);
}

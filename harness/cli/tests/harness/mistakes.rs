//! Checks as people get them wrong, against a real API server and its schemas. None may pass in silence.

use hubspoke::Clusters;
use rstest::rstest;
use serde_json::json;

use crate::support::*;

/// What the rows below refer to. No pod of `web` is ever scheduled.
const OBJECTS: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {fits: nowhere}
      containers:
        - {name: plain, image: none, resources: {requests: {cpu: "0.25", memory: 2048Mi}}}
        - {name: root, image: none, securityContext: {privileged: true}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {user: postgres}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {state: broken, limit: "10"}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gauges.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {kind: Gauge, plural: gauges}
  versions:
    - &v1
      name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            count: {type: integer}
            mode: {type: string, enum: [Auto, Manual]}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - {<<: *v1, name: v1beta1, storage: false}
---
{apiVersion: example.test/v1, kind: Gauge, metadata: {name: g}, count: 2, mode: Auto, status: {degraded: true}}
"#;

const WEB: &str = "apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: default}";
const POD: &str = "apiVersion: v1, kind: Pod, metadata: {labels: {app: web}}";
const MAP: &str = "apiVersion: v1, kind: ConfigMap, metadata: {name: settings}";
const SECRET: &str = "apiVersion: v1, kind: Secret, metadata: {name: login}";
const GAUGE: &str = "apiVersion: example.test/v1, kind: Gauge, metadata: {name: g}";

/// Each is the body of a `never` that is meant to catch something that is there, with what the run has to say.
const SHOWN_BY_THE_FILE: [(&str, &str); 12] = [
    ("object: {apiVersion: v1, kind: ConfigMap, metadata: {name: '${unset}'}}", "name is empty"),
    ("object: {apiVersion: v1, kind: ConfigMap, metadata: {name: default/settings}}", "no object can be named"),
    ("object: {apiVersion: v1, kind: Pod, metadata: {name: web-*}}", "no object can be named"),
    ("object: {apiVersion: v1, kind: Pod, metadata: {namespace: Default}}", "no namespace can be named"),
    ("object: {apiVersion: v1, kind: Pod, metadata: {labels: {app: 'web,db'}}}", "no label can have"),
    ("object: {POD, count: 1}", "beside the object"),
    ("object: {MAP}, where: object.data.state.contians('b')", "did you mean `contains`"),
    ("object: {MAP}, where: self.data.state == 'broken'", "unknown name `self`"),
    ("object: {MAP}, where: object.data.state == broken", "text goes in quotes"),
    ("object: {MAP}, where: object.data.state == params.stat", "did you mean `state`"),
    ("object: {MAP}, where: object.metadata.generation == '1'", "compares a number with text"),
    ("log: {namespace: default, selector: 'app: web', matches: panic}", "selector"),
];

const FAILING: [(&str, &str); 27] = [
    ("object: {WEB, status: {availableReplicas: 0}}", "it was true"),
    ("object: {WEB}, where: object.status.readyReplicas < object.spec.replicas", "it was true"),
    ("object: {WEB, spec: {paused: false}}", "it was true"),
    ("object: {POD, spec: {containers: [{resources: {requests: {cpu: 0.25, memory: 2048Mi}}}]}}", "it was true"),
    ("object: {SECRET, stringData: {user: postgres}}", "it was true"),
    ("object: {GAUGE, count: 2}", "it was true"),
    ("object: {WEB, status: {unavailableReplica: 1}}", "did you mean `unavailableReplicas`"),
    ("object: {WEB, spec: {containers: [{name: root}]}}", "unknown field `containers`"),
    ("object: {WEB, spec: {replicas: '1'}}", "wrong type"),
    ("object: {WEB, status: {conditions: {type: Available}}}", "it holds a list"),
    ("object: {WEB, status: {conditions: [{type: Available, status: 'false'}]}}", "did you mean `False`"),
    ("object: {WEB}, where: 'object.status.conditions.exists(c, c.status != true)'", "compares text with a boolean"),
    ("object: {WEB}, where: has(object.status.unavailable_replicas)", "did you mean"),
    ("object: {POD, status: {phase: pending}}", "did you mean `Pending`"),
    ("object: {POD, status: {phase: CrashLoopBackOff}}", "unknown value"),
    (
        "object: {POD}, where: 'size(object.spec.containers.filter(c, c.securityContext.privileged)) == 1'",
        "it was true",
    ),
    (
        "object: {POD}, where: \"size(object.spec.containers.filter(c, c.resources.requests.cpu == '0.25')) > 0\"",
        "guard it",
    ),
    ("object: {MAP, data: {limit: 10}}", "put it in quotes"),
    ("object: {MAP}, where: object.data.limit > 5", "CEL error"),
    ("object: {SECRET}, where: object.stringData.user == 'postgres'", "never returns `stringData`"),
    ("object: {SECRET, data: {user: postgres}}", "given the plain text"),
    ("object: {GAUGE, mode: auto}", "did you mean `Auto`"),
    ("object: {apiVersion: v1, kind: Configmap}", "did you mean `ConfigMap`"),
    ("object: {apiVersion: v1, kind: Deployment}", "lack a group"),
    ("object: {apiVersion: apps/v1beta1, kind: Deployment}", "it serves it in apps/v1"),
    ("object: {apiVersion: authentication.k8s.io/v1, kind: TokenReview}", "cannot be listed"),
    ("object: {apiVersion: v1, kind: Node, metadata: {namespace: default}}", "has no namespace"),
];

const DOUBTFUL: [(&str, &str); 10] = [
    ("object: {apiVersion: v1, kind: ConfigMap, metadata: {name: setings}}", "never selected"),
    ("object: {apiVersion: v1, kind: Pod, metadata: {namespace: defualt}}", "did you mean `default`"),
    ("object: {apiVersion: v1, kind: Pod, metadata: {labels: {name: web}}}", "never selected"),
    ("object: {GAUGE, status: {degarded: true}}", "did you mean `degraded`"),
    ("object: {MAP, data: {stste: broken}}", "has that value in `data.state`"),
    ("object: {MAP, data: {state: Broken}}", "only just missed"),
    ("object: {WEB, status: {conditions: [{type: Availabe, status: 'False'}]}}", "only just missed"),
    ("object: {WEB}, where: \"object.status.conditions.exists(c, c.type == 'available')\"", "if case"),
    ("object: {SECRET}, where: object.data.user == 'postgres'", "base64"),
    ("object: {POD}, where: '!object.status.containerStatuses.all(c, c.ready)'", "if `all` needed an element"),
];

/// These are right, and pass under `--strict`.
const RIGHT: [&str; 7] = [
    "never: {for: 100ms, cluster: main, object: {WEB, status: {collisionCount: 1}}}",
    "never: {for: 100ms, cluster: main, object: {POD}, where: has(object.metadata.deletionTimestamp)}",
    "never: {for: 100ms, cluster: main, object: {POD, spec: {automountServiceAccountToken: true}}}",
    "never: {for: 100ms, cluster: main, object: {apiVersion: v1, kind: Event, reason: BackOff, count: 99}}",
    "eventually: {cluster: main, object: {MAP}, where: object.data.state == params.state}",
    "eventually: {cluster: main, object: {POD}, where: \"object.spec.containers.exists(c, c.?securityContext.?privileged.orValue(false))\"}",
    "eventually: {cluster: main, object: {WEB}, where: \"timestamp(object.metadata.creationTimestamp) - duration('1h') > timestamp('2001-01-01T00:00:00Z')\"}",
];

fn scenario(cluster: &str, steps: &[&str]) -> Workdir {
    let mut steps = steps.join("\n  - ");
    for (name, object) in [("WEB", WEB), ("POD", POD), ("MAP", MAP), ("SECRET", SECRET), ("GAUGE", GAUGE)] {
        steps = steps.replace(name, object);
    }
    Workdir::with(&format!(
        "name: s\nparams: {{unset: '', state: broken}}\nclusters: {{main: {cluster}}}\nsteps:\n  - {steps}\n"
    ))
}

fn never(body: &str) -> String {
    format!("never: {{for: 100ms, cluster: main, {body}}}")
}

#[test]
fn what_the_file_alone_shows_is_bad_input() {
    for (body, cause) in SHOWN_BY_THE_FILE {
        assert_has(&scenario("{}", &[&never(body)]).exits(2, &["check", "s.yaml"]), &[cause]);
    }
    for (when, cause) in [("params.state == true", "compares text with a boolean"), ("params.sate == 'x'", "`state`")] {
        let step = format!("{{when: \"{when}\", stop: main}}");
        assert_has(&scenario("{}", &[&step]).exits(2, &["check", "s.yaml"]), &[cause]);
    }
}

#[rstest]
#[tokio::test]
async fn what_the_cluster_shows_fails(#[future(awt)] one_cluster: Clusters) {
    let cluster = json!({"kubeconfig": one_cluster.kubeconfig("main").unwrap()}).to_string();
    let run = |steps: &[&str], status: i32, flags: &[&str]| {
        let workdir = scenario(&cluster, steps);
        workdir.write("objects.yaml", OBJECTS);
        workdir.exits(status, &[&["run", "s.yaml"], flags].concat())
    };
    let set_up = [
        "apply: {cluster: main, file: objects.yaml}",
        "eventually: {cluster: main, object: {POD, status: {conditions: [{type: PodScheduled, status: 'False'}]}}}",
        "eventually: {cluster: main, object: {WEB, status: {unavailableReplicas: 1, readyReplicas: 0}}}",
    ];
    run(&[&set_up[..], &RIGHT].concat(), 0, &["--strict"]);

    for (body, cause) in FAILING {
        let is_an_answer = ["it was true", "guard it", "it serves it in apps/v1"].contains(&cause);
        assert_has(&run(&[&never(body)], if is_an_answer { 1 } else { 2 }, &[]), &[cause]);
    }
    for (body, cause) in DOUBTFUL {
        assert_has(&run(&[&never(body)], 1, &[]), &["is doubtful", cause]);
    }
    let nothing = "delete: {cluster: main, all: true, object: {apiVersion: v1, kind: Secret, metadata: {namespace: default, labels: {a: b}}}}";
    assert_has(&run(&[nothing, RIGHT[0]], 1, &[]), &["matched nothing"]);
    let unread = "watch: {as: w, asWritten: true, cluster: main, object: {MAP, data: {state: true}}}";
    assert_has(&run(&[unread, RIGHT[0]], 2, &[]), &["wrong type"]);

    let available = "eventually: {cluster: main, within: 1m, object: {WEB, status: {conditions: [{type: Available, status: 'True'}]}}}";
    let first_things =
        ["timeout", "Available is False: MinimumReplicasUnavailable", "cannot pull or start", "Unschedulable"];
    assert_has(&run(&[available], 1, &["--timeout", "5s"]), &first_things);

    let retire = r#"run: {cluster: main, command: [kubectl, patch, crd, gauges.example.test, --type=json, -p, '[{"op": "replace", "path": "/spec/versions/1/served", "value": false}]']}"#;
    let old = "{apiVersion: example.test/v1beta1, kind: Gauge}";
    let steps = [
        &format!("eventually: {{cluster: main, object: {old}}}"),
        retire,
        &format!("eventually: {{cluster: main, within: 4s, absent: {old}}}"),
    ];
    assert_has(&run(&steps, 1, &[]), &["no longer serves", "example.test/v1"]);
    let remove = "delete: {cluster: main, object: {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gauges.example.test}}}";
    run(
        &["eventually: {cluster: main, object: {GAUGE}}", remove, "holds: {for: 2s, cluster: main, absent: {GAUGE}}"],
        0,
        &["--strict"],
    );
}

#[rstest]
#[tokio::test]
async fn races_with_the_server_are_won_every_time(#[future(awt)] one_cluster: Clusters) {
    let cluster = json!({"kubeconfig": one_cluster.kubeconfig("main").unwrap()}).to_string();
    let schema = "{openAPIV3Schema: {type: object}}";
    let definition = format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: 'dials.n${{n}}.test'}}, spec: {{group: 'n${{n}}.test', \
         scope: Cluster, names: {{kind: Dial, plural: dials}}, versions: [{{name: v1, served: true, storage: true, schema: {schema}}}]}}}}"
    );
    let map = |value: &str| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: 'm${{n}}'}}, data: {{x: '{value}'}}}}")
    };
    let (one, two) = (map("1"), map("2"));
    let round = [
        format!("apply: {{cluster: main, manifest: {definition}}}"),
        "eventually: {cluster: main, every: {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, status: {conditions: [{type: Established, status: 'True'}]}}}".into(),
        "never: {for: 100ms, cluster: main, object: {apiVersion: 'n${n}.test/v1', kind: Dial}}".into(),
        format!("watch: {{as: both, all: [{{cluster: main, object: {one}}}, {{cluster: main, object: {two}}}]}}"),
        format!("watch: {{as: first, cluster: main, object: {one}}}"),
        format!("repeat: {{times: 10, steps: [apply: {{cluster: main, manifest: {one}}}, apply: {{cluster: main, manifest: {two}}}]}}"),
        "holds: {for: 1ms, all: [{seen: first, count: 10}, {seen: both, count: 0}]}".into(),
    ];
    let steps = format!("repeat: {{times: 5, as: n, steps: [{}]}}", round.join(", "));
    scenario(&cluster, &[&steps]).exits(0, &["run", "s.yaml"]);
}

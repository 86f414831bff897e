//! The scenarios that a search makes, as far as a plan shows them.

use rstest::rstest;
use serde_json::{Value, json};

use super::points::Point;
use super::record::{FailedStep, Symptom};
use super::script::CONTROL;
use super::trial::Trial;
use super::world::{Difference, Stock, World};
use super::*;
use crate::expr::{Answer, Expr};

const TIMES: Times = Times { hold: Duration::from_secs(5), heal: Duration::from_secs(30) };

fn trials(step: usize, cluster: &str) -> Vec<Trial> {
    let point = json!({"cluster": cluster, "client": "a:", "verb": "create", "resource": "pods", "name": "${x}", "step": step, "nth": 1});
    trial::in_order(&[serde_json::from_value::<Point>(point).unwrap()])
}

fn failure_of(number: usize) -> Symptom {
    Symptom {
        failed_step: Some(FailedStep { number, title: String::new(), message: String::new() }),
        differences: Vec::new(),
        is_uncompared: false,
    }
}

fn a_difference(cluster: &str) -> Symptom {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "${b}", "c": "yes", "d": "1.10"}});
    let difference = json!({
        "subject": "", "clean": "", "seen": "",
        "healthy": {"cluster": cluster, "object": object},
        "symptom": {"seen": "w", "count": {"min": 2}},
        "watch": {"as": "w", "cluster": cluster, "object": object},
    });
    Symptom {
        failed_step: None,
        differences: vec![serde_json::from_value::<Difference>(difference).unwrap()],
        is_uncompared: false,
    }
}

#[test]
fn two_failures_of_a_step_are_alike_if_they_leave_the_same_conditions() {
    let leaving = |subject: &str, seen: &str| {
        let difference = json!({"subject": subject, "clean": "", "seen": seen, "healthy": null, "symptom": null});
        Symptom { differences: vec![serde_json::from_value(difference).unwrap()], ..failure_of(1) }
    };
    let failed = leaving("K a .status.conditions[Ready].reason", "Failed");
    assert!(failed.is_like(&leaving("K a .status.conditions[Ready].reason", "Failed")));
    assert!(!failed.is_like(&leaving("K a .status.conditions[Ready].reason", "Pending")));
    assert!(leaving("K a", "does not exist").is_like(&leaving("K b", "does not exist")));
    assert!(!failure_of(1).is_like(&failure_of(2)));
    let unread = Symptom { is_uncompared: true, ..failure_of(1) };
    assert!(failure_of(1).is_like(&failure_of(1)));
    assert!(!unread.is_like(&failure_of(1)) && !failure_of(1).is_like(&unread));
}

/// The plans of its two variants.
fn finding(subject: &Subject, trial: &Trial, symptom: &Symptom, dir: &Path) -> Vec<Plan> {
    let file = dir.join("findings/f.yaml");
    subject.write(&subject.script.finding(trial, symptom, &[]), &file, "one\ntwo").unwrap();
    Plan::of(&Scenario::find(&file).unwrap(), &subject.options).unwrap()
}

#[test]
fn every_built_in_scenario_takes_a_fault_at_every_step() {
    let dir = tempfile::tempdir().unwrap();
    for scenario in Scenario::built_in().unwrap() {
        let Ok(variants) = Plan::of(&scenario, &Options::new()) else { continue };
        if variants.iter().any(|plan| plan.inputs.stacks.label().contains("upstream")) {
            continue;
        }
        let subject = Subject::new(&scenario, &Options::new(), None, TIMES).unwrap();
        let plan = variants.iter().find(|plan| plan.inputs.variant == subject.variant()).unwrap();
        let cluster = plan.inputs.topology.keys().next().unwrap();
        for (index, outline) in plan.steps.iter().enumerate().skip(subject.script.from) {
            if outline.faults_before.power_of(cluster) != crate::cluster::Power::Running
                || subject.script.ends_rules(index, cluster)
            {
                continue;
            }
            let trial = &trials(index + 1, cluster)[0];
            let planned = subject.plan(&subject.script.with_fault(trial), dir.path(), false);
            assert!(!planned.unwrap_or_else(|error| panic!("{}: {error}", scenario.file.name)).has_judge);
        }
        let trial = &trials(subject.script.from + 1, cluster)[0];
        for symptom in [failure_of(plan.steps.len()), a_difference(cluster)] {
            let proxied: Vec<usize> =
                finding(&subject, trial, &symptom, dir.path()).iter().map(|plan| plan.needs.proxied.len()).collect();
            assert_eq!(proxied, [1, 0], "only `faulty` has the fault");
        }
    }
}

const OWN: &str = r#"
name: own
params: {version: 1.10, word: "no", none: ""}
clusters: {main: {}}
steps:
  - apply: {cluster: main, file: map.yaml}
  - FIRST
  - name: second
    apply: {cluster: main, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: b}, data: {v: "${version}", w: "${word}${none}", x: " a\n\tb\n\n", y: "007", z: "~"}}}
  - run: {command: [echo, 0x1F, 1.10]}
"#;

fn own(first: &str, dir: &Path) -> Scenario {
    std::fs::create_dir(dir.join("my tests")).unwrap();
    std::fs::write(dir.join("my tests/map.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}").unwrap();
    std::fs::write(dir.join("my tests/own.yaml"), OWN.replace("FIRST", first)).unwrap();
    Scenario::find(&dir.join("my tests/own.yaml")).unwrap()
}

#[test]
fn a_finding_does_what_its_scenario_does_wherever_the_two_are_moved() {
    let (dir, moved) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let scenario = own("checkpoint: c", dir.path());
    let effects = |plan: &Plan| plan.steps.iter().map(|step| step.inputs.effect_hash()).collect::<Vec<_>>();
    let expected = effects(&Plan::of(&scenario, &Options::new()).unwrap()[0]);
    let subject = Subject::new(&scenario, &Options::new(), None, TIMES).unwrap();
    finding(&subject, &trials(4, "main")[0], &a_difference("main"), dir.path());

    std::fs::rename(dir.path(), moved.path()).unwrap();
    let plan = plan_of(&moved.path().join("findings/f.yaml"), &Options::new().variant(CONTROL)).unwrap();
    assert!(expected.iter().all(|trace| effects(&plan).contains(trace)));
    let steps = plan.inputs.scenario.source.at("steps");
    let seen: Value = steps.elements().last().unwrap().value()["judge"]["healthy"][0]["object"]["data"].clone();
    assert_eq!(seen, json!({"a": "$${b}", "c": "yes", "d": "1.10"}));
}

#[test]
fn a_finding_may_end_before_the_step_that_needs_a_replaced_image() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::new().image("controllers", "mine");
    let scenario = own("install: {cluster: main, component: hub}", dir.path());
    let subject = Subject::new(&scenario, &options, None, TIMES).unwrap();
    let checked = |idle_images: &[String]| {
        let file = dir.path().join("f.yaml");
        subject.write(&subject.script.finding(&trials(1, "main")[0], &failure_of(1), idle_images), &file, "").unwrap();
        Plan::check_flags(&Plan::of(&Scenario::find(&file).unwrap(), &options).unwrap(), &options)
    };
    assert!(checked(&[]).is_err());
    checked(&["controllers".into()]).unwrap();
}

#[rstest]
#[case(json!({"eventually": {"within": "2s"}}), json!("37s"))]
#[case(json!({"judge": {"within": "${soon}", "expect": "healthy"}}), json!("45s"))]
#[case(json!({"judge": {"within": "2s", "expect": "reproduced"}}), json!("2s"))]
#[case(json!({"delete": {"within": "${saved}"}}), json!("${saved}"))]
#[case(json!({"save": {}}), Value::Null)]
fn a_limit_allows_for_the_fault(#[case] mut step: Value, #[case] within: Value) {
    steps::stretch(&mut step, TIMES.hold + TIMES.heal, json!({"soon": "10s"}).as_object().unwrap());
    assert_eq!(step.as_object().unwrap().values().next().unwrap()["within"], within);
}

#[rstest]
#[case("checkpoint: c", None, 2, &["c"])]
#[case("checkpoint: c", Some("1"), 0, &[])]
#[case("checkpoint: c", Some("4"), 3, &["c", "before-the-search"])]
#[case("run: {command: [date], reads: []}", Some("second"), 2, &["before-the-search"])]
#[case("run: {command: [date]}", Some("second"), 2, &[])]
#[case("run: {command: [date]}", None, 0, &[])]
fn runs_start_from_a_checkpoint_before_the_first_fault(
    #[case] first: &str,
    #[case] from: Option<&str>,
    #[case] index: usize,
    #[case] checkpoints: &[&str],
) {
    let dir = tempfile::tempdir().unwrap();
    let subject = Subject::new(&own(first, dir.path()), &Options::new(), from, TIMES).unwrap();
    assert_eq!(subject.script.from, index);
    let plan = subject.plan(&subject.script.with_fault(&trials(4, "main")[0]), dir.path(), false).unwrap();
    assert_eq!(plan.needs.checkpoints.iter().map(|checkpoint| &checkpoint.name).collect::<Vec<_>>(), checkpoints);
    let titles: Vec<&str> = plan.steps.iter().map(|step| step.title.as_str()).collect();
    let after_settling = titles.windows(2).filter(|two| two[0] == "settle main").map(|two| two[1]);
    let last_checkpoint = checkpoints.last().map(|name| format!("checkpoint {name}"));
    assert_eq!(Vec::from_iter(after_settling), Vec::from_iter(last_checkpoint));
}

#[test]
fn a_folder_goes_on_only_with_its_own_search_and_loses_no_file_of_another() {
    let dir = tempfile::tempdir().unwrap();
    let new = |inputs: &str| Record::new(inputs.into(), String::new(), String::new(), None);
    let refusal = |result: Result<Record>| result.map(drop).unwrap_err().to_string();
    let folder = Folder::open(dir.path()).unwrap();
    assert!(Folder::open(dir.path()).map(drop).unwrap_err().to_string().contains("another search is using"));
    std::fs::write(folder.summary(), "my notes").unwrap();
    assert!(refusal(folder.resume_or(new("a"), true)).contains("no search wrote"));

    let mut earlier = new("a");
    earlier.points = Some(7);
    earlier.trials.push(entry(Tried::Finding));
    folder.save(&earlier).unwrap();
    assert_eq!(folder.resume_or(new("a"), false).unwrap().points, Some(7));
    assert!(refusal(folder.resume_or(new("b"), false)).contains("--anew"));
    let id = &earlier.trials[0].trial.id;
    let (own, users) = (
        [folder.finding(id), folder.run(id).join(SCENARIO)],
        [folder.finding("edited"), folder.run(id).join("notes.md")],
    );
    for file in own.iter().chain(&users) {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, "text").unwrap();
    }
    assert_eq!(folder.resume_or(new("b"), true).unwrap().points, None);
    assert!(
        !folder.summary().exists() && !own.iter().any(|file| file.exists()) && users.iter().all(|file| file.exists())
    );
}

#[rstest]
#[case(&[Tried::Harmless, Tried::Unreached], Coverage::Complete)]
#[case(&[Tried::Harmless, Tried::Untried], Coverage::Incomplete)]
#[case(&[Tried::Harmless, Tried::Inconclusive], Coverage::Incomplete)]
#[case(&[Tried::Unreached], Coverage::Incomplete)]
fn a_search_is_complete_only_if_every_trial_has_a_result(#[case] results: &[Tried], #[case] coverage: Coverage) {
    let mut record = Record::new(String::new(), String::new(), String::new(), None);
    record.trials = results.iter().map(|result| entry(*result)).collect();
    assert_eq!(record.coverage(), coverage);
}

fn entry(result: Tried) -> Entry {
    Entry { trial: trials(1, "main").remove(0), result, note: String::new() }
}

#[test]
fn a_finding_takes_its_secrets_from_its_scenario() {
    let dir = tempfile::tempdir().unwrap();
    let first = "apply: {cluster: main, manifest: {apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {pin: ZZ1, login: ZZpassword}}}
  - run: {command: [echo, 'log in with ZZpassword'], reads: []}";
    let scenario = own(first, dir.path());
    let subject = Subject::new(&scenario, &Options::new(), None, TIMES).unwrap();
    let plans = finding(&subject, &trials(4, "main")[0], &a_difference("main"), dir.path());
    assert!(!std::fs::read_to_string(dir.path().join("findings/f.yaml")).unwrap().contains("ZZ"));
    for original in &Plan::of(&scenario, &Options::new()).unwrap()[0].steps {
        assert!(plans[1].steps.iter().any(|step| step.inputs.effect_hash() == original.inputs.effect_hash()));
    }
    std::fs::write(scenario.source.file(), "name: emptied").unwrap();
    let error = Scenario::find(&dir.path().join("findings/f.yaml")).unwrap_err().to_string();
    assert!(error.contains("has no text at `/steps/1/apply/manifest/stringData/pin`"), "{error}");
}

fn differences(kind: &str, clean: Value, seen: Value) -> Vec<Difference> {
    let [clean, seen] = [clean, seen].map(|mut object| {
        object["metadata"] = json!({"namespace": "n", "name": "a"});
        let names = kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "v1", kind));
        let (mut world, mut stock) = (World::default(), Stock::new("main", &names));
        stock.add(&witness::comparable(object, kind, &Default::default()));
        world.add(stock);
        world
    });
    clean.differences(&seen)
}

#[test]
fn secrets_are_compared_by_a_hash_that_a_check_can_compare_too() {
    let secret = |value: &str| json!({"data": {"password": value}});
    assert!(differences("Secret", secret("ZZnew"), secret("ZZnew")).is_empty());
    let found = differences("Secret", secret("ZZnew"), secret("ZZold"));
    assert!(!json!(found).to_string().contains("ZZ"));
    let is_healthy = Expr::parse(found[0].healthy["where"].as_str().unwrap())
        .unwrap()
        .as_condition(Some(&Default::default()))
        .unwrap();
    assert_eq!(["ZZnew", "ZZold"].map(|value| is_healthy.test(&secret(value)).unwrap()), [Answer::Yes, Answer::No]);
}

#[test]
fn a_job_may_be_retried_if_it_completes() {
    let job = |failed: u8, condition: &str| json!({"status": {"failed": failed, "conditions": [{"type": condition, "status": "True"}]}});
    assert!(differences("Job", job(0, "Complete"), job(1, "Complete")).is_empty());
    assert!(!differences("Job", job(0, "Complete"), job(7, "Failed")).is_empty());
}

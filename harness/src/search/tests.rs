//! Tests the scenarios and files that a search generates, without running them.

use std::path::Path;

use rstest::rstest;
use serde_json::{Value, json};

use super::generate::CONTROL;
use super::oracles::{FailedStep, ObjectsOfKind, ObservedState, StateDifference, Symptom};
use super::output_dir::SCENARIO;
use super::record::{TrialRecord, TrialResult};
use super::schedule::{FaultKind, ScheduledTrial, Trial};
use super::*;
use crate::expr::{ConditionResult, Expr};
use crate::plan::Plan;

const TIMES: Times = Times { hold: Duration::from_secs(5), heal: Duration::from_secs(30) };

fn trial_at(step: usize, cluster: &str) -> Trial {
    let point = json!({"cluster": cluster, "client": "a:", "verb": "create", "resource": "pods", "name": "${x}", "step": step, "nth": 1});
    Trial::new(FaultKind::Error, serde_json::from_value(point).unwrap())
}

fn failure_of(number: usize) -> Symptom {
    Symptom {
        failed_step: Some(FailedStep { number, title: String::new(), message: String::new() }),
        ..Symptom::default()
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
    Symptom { differences: vec![serde_json::from_value::<StateDifference>(difference).unwrap()], ..Symptom::default() }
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

/// Writes a finding, and returns the plans of its two variants.
fn finding(target: &SearchTarget, trial: &Trial, symptom: &Symptom, dir: &Path) -> Vec<Plan> {
    let file = dir.join("findings/f.yaml");
    target.write(&target.generator.finding(trial, symptom, &[], true).document, &file, "one\ntwo").unwrap();
    Plan::of(&Scenario::find(&file).unwrap(), &target.options).unwrap()
}

#[test]
fn every_built_in_scenario_takes_a_fault_at_every_step() {
    let dir = tempfile::tempdir().unwrap();
    for scenario in Scenario::built_in().unwrap() {
        let Ok(variants) = Plan::of(&scenario, &Options::new().offline()) else { continue };
        if variants.iter().any(|plan| plan.inputs.stacks.label().contains("upstream")) {
            continue;
        }
        let target = SearchTarget::new(&scenario, &Options::new(), None, TIMES).unwrap();
        let plan = variants.iter().find(|plan| plan.inputs.variant == target.variant()).unwrap();
        let cluster = plan.inputs.topology.keys().next().unwrap();
        for (index, step) in plan.steps.iter().enumerate().skip(target.generator.from) {
            if step.faults_before.power_of(cluster) != crate::cluster::Power::Running
                || target.generator.may_upgrade(index, cluster)
            {
                continue;
            }
            let trial = &trial_at(index + 1, cluster);
            let planned = target.plan(&target.generator.with_fault(trial).document, &dir.path().join(SCENARIO), true);
            assert!(!planned.unwrap_or_else(|error| panic!("{}: {error}", scenario.file.name)).has_judge);
        }
        let trial = &trial_at(target.generator.from + 1, cluster);
        for symptom in [failure_of(plan.steps.len()), a_difference(cluster)] {
            let proxied: Vec<usize> =
                finding(&target, trial, &symptom, dir.path()).iter().map(|plan| plan.needs.proxied.len()).collect();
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
  - run: {command: [echo, 0x1F, 1.10, hubspoke-as-typed-1]}
"#;

fn own_scenario(first: &str, dir: &Path) -> Scenario {
    std::fs::create_dir(dir.join("my tests")).unwrap();
    std::fs::write(dir.join("my tests/map.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}").unwrap();
    std::fs::write(dir.join("my tests/own.yaml"), OWN.replace("FIRST", first)).unwrap();
    Scenario::find(&dir.join("my tests/own.yaml")).unwrap()
}

#[test]
fn a_finding_does_what_its_scenario_does_wherever_the_two_are_moved() {
    let (dir, moved) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let scenario = own_scenario("checkpoint: c", dir.path());
    let effects = |plan: &Plan| plan.steps.iter().map(|step| step.inputs.effect_hash()).collect::<Vec<_>>();
    let expected = effects(&Plan::of(&scenario, &Options::new()).unwrap()[0]);
    let target = SearchTarget::new(&scenario, &Options::new(), None, TIMES).unwrap();
    finding(&target, &trial_at(4, "main"), &a_difference("main"), dir.path());

    std::fs::rename(dir.path(), moved.path()).unwrap();
    let moved_finding = Scenario::find(&moved.path().join("findings/f.yaml")).unwrap();
    let plan = Plan::of(&moved_finding, &Options::new().variant(CONTROL)).unwrap().remove(0);
    assert!(expected.iter().all(|effect| effects(&plan).contains(effect)));
    let steps = plan.inputs.scenario.source.at("steps");
    let seen: Value = steps.elements().last().unwrap().value()["judge"]["healthy"][0]["object"]["data"].clone();
    assert_eq!(seen, json!({"a": "$${b}", "c": "yes", "d": "1.10"}));
}

#[test]
fn a_finding_may_end_before_the_step_that_needs_a_replaced_image() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::new().image("controllers", "mine");
    let scenario = own_scenario("install: {cluster: main, component: hub}", dir.path());
    let target = SearchTarget::new(&scenario, &options, None, TIMES).unwrap();
    let checked = |idle_images: &[String]| {
        let file = dir.path().join("f.yaml");
        target
            .write(
                &target.generator.finding(&trial_at(1, "main"), &failure_of(1), idle_images, false).document,
                &file,
                "",
            )
            .unwrap();
        Plan::check_flags(&Plan::of(&Scenario::find(&file).unwrap(), &options).unwrap(), &options)
    };
    assert!(checked(&[]).is_err());
    checked(&["controllers".into()]).unwrap();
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
    let target = SearchTarget::new(&own_scenario(first, dir.path()), &Options::new(), from, TIMES).unwrap();
    assert_eq!(target.generator.from, index);
    let document = target.generator.with_fault(&trial_at(4, "main")).document;
    let plan = target.plan(&document, &dir.path().join(SCENARIO), true).unwrap();
    assert_eq!(plan.needs.checkpoints.iter().map(|checkpoint| &checkpoint.name).collect::<Vec<_>>(), checkpoints);
    let titles: Vec<&str> = plan.steps.iter().map(|step| step.title.as_str()).collect();
    let after_settling = titles.windows(2).filter(|two| two[0] == "settle main").map(|two| two[1]);
    let last_checkpoint = checkpoints.last().map(|name| format!("checkpoint {name}"));
    assert_eq!(Vec::from_iter(after_settling), Vec::from_iter(last_checkpoint));
}

#[test]
fn only_the_same_search_is_resumed_and_the_users_files_are_kept() {
    let dir = tempfile::tempdir().unwrap();
    let new = |inputs: &str| SearchRecord::new(inputs.into(), String::new(), String::new(), None);
    let refusal = |result: Result<SearchRecord>| result.map(drop).unwrap_err().to_string();
    let output = SearchOutputDir::open(dir.path()).unwrap();
    assert!(SearchOutputDir::open(dir.path()).map(drop).unwrap_err().to_string().contains("another search is using"));
    std::fs::write(dir.path().join("search.md"), "my notes").unwrap();
    assert!(refusal(output.resume_or(new("a"), true)).contains("no search wrote"));

    let mut earlier = new("a");
    earlier.points = Some(7);
    earlier.trials.push(entry(TrialResult::Finding));
    output.save(&earlier).unwrap();
    assert_eq!(output.resume_or(new("a"), false).unwrap().points, Some(7));
    assert!(refusal(output.resume_or(new("b"), false)).contains("--anew"));
    let id = &earlier.trials[0].trial.id;
    let (own, users) = (
        [output.finding(id), output.run(id).join(SCENARIO)],
        [output.finding("edited"), output.run(id).join("notes.md")],
    );
    for file in own.iter().chain(&users) {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, "text").unwrap();
    }
    assert_eq!(output.resume_or(new("b"), true).unwrap().points, None);
    assert!(
        !dir.path().join("search.md").exists()
            && !own.iter().any(|file| file.exists())
            && users.iter().all(|file| file.exists())
    );
}

#[rstest]
#[case(&[TrialResult::Harmless, TrialResult::Unreached], Coverage::Incomplete)]
#[case(&[TrialResult::Harmless, TrialResult::Untried], Coverage::Incomplete)]
#[case(&[TrialResult::Harmless, TrialResult::Inconclusive], Coverage::Incomplete)]
#[case(&[TrialResult::Unreached], Coverage::Incomplete)]
#[case(&[TrialResult::Pruned], Coverage::Incomplete)]
#[case(&[TrialResult::Pruned, TrialResult::Recovered], Coverage::Complete)]
#[case(&[TrialResult::Recovered, TrialResult::Suspect], Coverage::Incomplete)]
fn a_search_is_complete_only_if_every_trial_has_a_result(#[case] results: &[TrialResult], #[case] coverage: Coverage) {
    let mut record = SearchRecord::new(String::new(), String::new(), String::new(), None);
    record.trials = results.iter().map(|result| entry(*result)).collect();
    assert_eq!(record.coverage(), coverage);
}

#[rstest]
#[case("--ignore status", Coverage::Complete)]
#[case("main: K a .status", Coverage::Incomplete)]
fn only_the_user_may_leave_something_out_of_a_complete_search(#[case] ignored: &str, #[case] coverage: Coverage) {
    let mut record = SearchRecord::new(String::new(), String::new(), String::new(), None);
    (record.trials, record.ignored) = (vec![entry(TrialResult::Harmless)], [ignored.into()].into());
    assert_eq!(record.coverage(), coverage);
}

#[rstest]
#[case::not_begun(None, Coverage::Incomplete)]
#[case::interrupted(Some(TrialResult::Suspect), Coverage::Incomplete)]
#[case::done(Some(TrialResult::Harmless), Coverage::Complete)]
fn a_merged_search_is_complete_only_after_the_rechecks_of_each_shard(
    #[case] recheck: Option<TrialResult>,
    #[case] coverage: Coverage,
) {
    let dir = tempfile::tempdir().unwrap();
    let dirs = [1, 2].map(|index| {
        let mut record =
            SearchRecord::new(String::new(), String::new(), String::new(), Some(Shard { index, count: 2 }));
        record.trials = vec![entry(TrialResult::Recovered), entry(TrialResult::Pruned)];
        (record.points, record.rechecks) = (Some(2), usize::from(index == 2));
        if let Some(result) = recheck.filter(|_| index == 2) {
            record.trials[0].begin_recheck();
            record.trials[0].result = result;
        }
        let out = dir.path().join(index.to_string());
        SearchOutputDir::open(&out).unwrap().save(&record).unwrap();
        out
    });
    assert_eq!(merge(&dirs, &dir.path().join("all"), &|_| {}).unwrap(), coverage);
}

fn entry(result: TrialResult) -> TrialRecord {
    let scheduled = ScheduledTrial { trial: trial_at(1, "main"), process: Default::default(), pruned_by: None };
    TrialRecord { result, ..TrialRecord::new(scheduled) }
}

#[rstest]
#[case("CHANGE, CHANGE", &[], &[])]
#[case("CHANGE, WAIT, CHANGE", &[2], &[])]
#[case("CHANGE, {settle: {clusters: [main]}}, CHANGE", &[2], &[])]
#[case("CHANGE, {settle: {clusters: [main]}}, {stop: main}", &[2], &[])]
#[case("CHANGE, {run: {command: ['true']}}, CHANGE", &[], &[2])]
#[case("{repeat: {times: 1, steps: [CHANGE, WAIT]}}, CHANGE", &[1], &[])]
#[case("{repeat: {times: 2, steps: [CHANGE, WAIT]}}, CHANGE", &[1], &[0])]
#[case::a_saved_value("{save: {as: x, value: '1'}}, {repeat: {times: 1, steps: [WAIT, {run: {command: [echo, '${x}']}}]}}", &[], &[1])]
#[case("{parallel: [[CHANGE, WAIT, CHANGE], [WAIT]]}", &[], &[0])]
#[case("{install: {cluster: main, component: hub}}, CHANGE", &[1], &[])]
fn a_change_after_a_wait_is_compared_or_known_not_to_be(
    #[case] steps: &str,
    #[case] compared: &[usize],
    #[case] uncompared: &[usize],
) {
    let object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
    let steps = steps
        .replace("CHANGE", &format!("{{apply: {{cluster: main, manifest: {object}}}}}"))
        .replace("WAIT", &format!("{{eventually: {{cluster: main, object: {object}}}}}"));
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("s.yaml");
    std::fs::write(&file, format!("{{name: s, clusters: {{main: {{}}}}, steps: [{steps}]}}")).unwrap();
    let target = SearchTarget::new(&Scenario::find(&file).unwrap(), &Options::new(), None, TIMES).unwrap();
    assert_eq!(Vec::from_iter((0..target.step_count()).filter(|step| target.is_compared_before(*step))), compared);
    assert_eq!(Vec::from_iter(target.uncompared_changes()), uncompared);
}

#[test]
fn a_search_checks_no_budgets_and_can_be_resumed_despite_them() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("s.yaml");
    std::fs::write(
        &file,
        "{name: s, clusters: {main: {}}, steps: [measure: {as: m, cluster: main, budgets: [p99: 1s]}]}",
    )
    .unwrap();
    let target = SearchTarget::new(&Scenario::find(&file).unwrap(), &Options::new(), None, TIMES).unwrap();
    assert_eq!(target.unknown_inputs, None);
    let plan = target.plan(&target.generator.clean().document, &file, false).unwrap();
    assert_eq!(plan.steps[0].source.value()["measure"], json!({"as": "m", "cluster": "main"}));
}

#[test]
fn a_scenario_may_not_have_a_rule_with_the_name_of_the_searchs() {
    let dir = tempfile::tempdir().unwrap();
    let scenario = own_scenario("inject: {as: search, cluster: main, client: a, effect: lose-answer}", dir.path());
    let refusal = SearchTarget::new(&scenario, &Options::new(), None, TIMES).map(drop).unwrap_err();
    assert!(refusal.to_string().contains("another name"), "{refusal}");
}

#[test]
fn a_finding_takes_its_secrets_from_its_scenario() {
    let dir = tempfile::tempdir().unwrap();
    let first = "apply: {cluster: main, manifest: {apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {pin: ZZ1, login: ZZpassword}}}
  - run: {command: [echo, 'log in with ZZpassword'], reads: []}";
    let scenario = own_scenario(first, dir.path());
    let target = SearchTarget::new(&scenario, &Options::new(), None, TIMES).unwrap();
    let plans = finding(&target, &trial_at(4, "main"), &a_difference("main"), dir.path());
    assert!(!std::fs::read_to_string(dir.path().join("findings/f.yaml")).unwrap().contains("ZZ"));
    for original in &Plan::of(&scenario, &Options::new()).unwrap()[0].steps {
        assert!(plans[1].steps.iter().any(|step| step.inputs.effect_hash() == original.inputs.effect_hash()));
    }
    std::fs::write(scenario.source.file(), "name: emptied").unwrap();
    let error = Scenario::find(&dir.path().join("findings/f.yaml")).unwrap_err().to_string();
    assert!(error.contains("has no text at `/steps/1/apply/manifest/stringData/pin`"), "{error}");
}

#[test]
fn a_finding_takes_a_secret_that_is_written_as_a_number_from_its_scenario() {
    let dir = tempfile::tempdir().unwrap();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {a: '${plain}', b: '${padded}'}}";
    let text = format!(
        "name: own\nparams: {{plain: 918273645, padded: 0071717171}}\nclusters: {{main: {{}}}}
steps: [apply: {{cluster: main, manifest: {secret}}}, eventually: {{cluster: main, object: {{apiVersion: v1, kind: Node}}}}]"
    );
    std::fs::write(dir.path().join("s.yaml"), text).unwrap();
    let scenario = Scenario::find(&dir.path().join("s.yaml")).unwrap();
    let target = SearchTarget::new(&scenario, &Options::new(), None, TIMES).unwrap();
    let plans = finding(&target, &trial_at(1, "main"), &a_difference("main"), dir.path());
    let written = std::fs::read_to_string(dir.path().join("findings/f.yaml")).unwrap();
    assert!(!written.contains("918273645") && !written.contains("71717171"), "{written}");
    let apply = Plan::of(&scenario, &Options::new()).unwrap()[0].steps[0].inputs.effect_hash();
    assert!(plans[1].steps.iter().any(|step| step.inputs.effect_hash() == apply));
}

#[test]
fn trial_ids_and_stored_field_names_do_not_change() {
    let trial = trial_at(1, "main");
    assert_eq!(trial.id, "error-pods-aa99cc");
    assert_eq!(json!(trial)["harm"], "error");
    assert_eq!(json!(SearchRecord::new(String::new(), String::new(), String::new(), None))["unsteady"], 0);
    let object =
        json!({"branch": {"shape": {"listBy": "type"}, "entries": {"a": "varies", "b": {"leaf": 1}}, "isOpen": true}});
    let clean = json!({"main v1 K": {
        "cluster": "main", "apiVersion": "v1", "kind": "K", "plural": "ks",
        "objects": {"a": object}, "hasRandomNames": false, "counts": {"{}": 1}, "lives": {"a": 2},
    }});
    assert_eq!(json!(serde_json::from_value::<ObservedState>(clean.clone()).unwrap()), clean);
}

fn differences(kind: &str, clean: Value, seen: Value) -> Vec<StateDifference> {
    let [clean, seen] = [clean, seen].map(|mut object| {
        object["metadata"] = json!({"namespace": "n", "name": "a"});
        let names = kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "v1", kind));
        let (mut state, mut objects) = (ObservedState::default(), ObjectsOfKind::new("main", &names));
        objects.add(&oracles::comparable(object, kind, &Default::default()));
        state.add(objects);
        state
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
    assert_eq!(
        ["ZZnew", "ZZold"].map(|value| is_healthy.test(&secret(value)).unwrap()),
        [ConditionResult::Yes, ConditionResult::No]
    );
}

#[test]
fn a_job_may_be_retried_if_it_completes() {
    let job = |failed: u8, condition: &str| json!({"status": {"failed": failed, "conditions": [{"type": condition, "status": "True"}]}});
    assert!(differences("Job", job(0, "Complete"), job(1, "Complete")).is_empty());
    assert!(!differences("Job", job(0, "Complete"), job(7, "Failed")).is_empty());
}

#[test]
fn a_search_record_of_cebbcb7_opens_whole() {
    /// Reads the file as a `T`, and asserts that writing it again loses no value.
    fn assert_opens_whole<T: serde::de::DeserializeOwned + serde::Serialize>(name: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("cli/tests/frozen/cebbcb7/search").join(name);
        let stored: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_keeps(&stored, &json!(serde_json::from_value::<T>(stored.clone()).unwrap()));
    }
    fn assert_keeps(stored: &Value, later: &Value) {
        match stored {
            Value::Object(fields) => fields.iter().for_each(|(key, field)| assert_keeps(field, &later[key])),
            Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| assert_keeps(item, &later[index])),
            _ => assert_eq!(stored, later),
        }
    }
    assert_opens_whole::<super::record::SearchRecord>("search.json");
    assert_opens_whole::<ObservedState>("clean.json");
}

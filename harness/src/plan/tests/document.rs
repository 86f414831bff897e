//! A plan survives being written and read again, and its definition hash covers each of its inputs.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::spec::YamlValue;

#[rustfmt::skip]
const NUMBERS: [&str; 16] = [
    "0", "1", "-3", "1.5", "1.10", "007", "0644", "0x1F", "0o17", "+4", "1e3", "1e21", "1e-7", "-0.0", "1_000",
    "123456789012345678901234567890",
];
#[rustfmt::skip]
const ODD_TEXTS: [&str; 22] = [
    "", "~", "null", "yes", "True", "008", ".inf", "a.inf", "123e4567", "<<", "---", "- a", "a: b", "a #b", " a\n\tb\n\n",
    "\n", "a\r\nb", "\u{85}\u{2028}\u{feff}", "é 0 日本 1", "2026-01-01", "hubspoke-as-typed-1.10", "${version}",
];

/// A string, in double quotes.
fn text() -> impl Strategy<Value = String> {
    let text = prop_oneof![
        select(&ODD_TEXTS[..]).prop_map(String::from),
        select(&NUMBERS[..]).prop_map(String::from),
        "[01a ._:#'\"\\\\\n\t|>*&!%-]{0,8}",
        "[01a ]{100,120}",
    ];
    let escape = |c: char| if c.is_ascii_alphanumeric() { c.to_string() } else { format!("\\u{:04x}", c as u32) };
    text.prop_map(move |text| format!("\"{}\"", text.chars().map(escape).collect::<String>()))
}

fn scalar() -> impl Strategy<Value = String> {
    prop_oneof![text(), select(&NUMBERS[..]).prop_map(String::from)]
}

/// One step in flow style. `NAME` is a placeholder for a unique name.
fn step() -> impl Strategy<Value = String> {
    let with_common_keys = |verb: BoxedStrategy<String>| {
        let layouts =
            ["{VERB}", "{name: NAME, VERB}", "{VERB, name: NAME}", "{when: 'true', VERB}", "{VERB, when: 'false'}"];
        (verb, select(layouts.to_vec())).prop_map(|(verb, layout)| layout.replace("VERB", &verb))
    };
    let leaf = prop_oneof![
        (scalar(), scalar()).prop_map(|(one, other)| format!("run: {{command: [echo, {one}, {other}]}}")),
        (text(), scalar()).prop_map(|(key, value)| {
            let object =
                format!("apiVersion: a.example/v1, kind: K, metadata: {{name: k}}, spec: {{{key}: [{value}]}}");
            format!("apply: {{cluster: hub, manifest: {{{object}}}}}")
        }),
        Just("apply: {cluster: hub, file: m.yaml}".to_owned()),
    ];
    with_common_keys(leaf.boxed()).prop_recursive(3, 8, 2, move |inner| {
        let list = prop::collection::vec(inner, 1..3).prop_map(|steps| format!("[{}]", steps.join(", ")));
        let block = prop_oneof![
            list.clone().prop_map(|steps| format!("repeat: {{times: 2, steps: {steps}}}")),
            list.clone().prop_map(|steps| format!("repeat: {{steps: {steps}, as: i, times: 01}}")),
            (list.clone(), list).prop_map(|(one, other)| format!("parallel: [{one}, {other}]")),
        ];
        with_common_keys(block.boxed())
    })
}

/// A scenario that has `steps` and then the steps `last`, with a manifest and a stack that contain the given words.
fn scenario(steps: &[String], last: &str, [version, manifest, stack]: [&str; 3]) -> Files {
    let mut steps = steps.join(", ");
    for number in 0..steps.matches("NAME").count() {
        steps = steps.replacen("NAME", &format!("step-{number}"), 1);
    }
    let header = format!("stack: .\nparams: {{version: {version}}}\nvariants: {{only: {{expect: healthy}}}}");
    Files::scenario(&format!("{header}\nsteps: [{steps}, {last}]"))
        .with("m.yaml", &config_map(&format!("{{name: {manifest}}}")))
        .with("stack.yaml", &format!("{{name: own, components: {{c: {{steps: [run: {{command: [{stack}]}}]}}}}}}"))
}

/// Everything that two equal plans share: the steps at every depth with their spellings, and both hashes.
fn fingerprint(plan: &Plan) -> Vec<String> {
    let describe = |step: &Step| format!("{} {} {:?}", step.id, step.title, step.source.spelled());
    let inputs = plan.inputs_of_steps(plan.steps.len());
    let steps = plan.steps.iter().flat_map(|step| step.walk()).map(describe);
    steps.chain([inputs.definition_hash(), inputs.effect_hash()]).collect()
}

fn plan_of(scenario: Result<Scenario>) -> Plan {
    Plan::of(&scenario.unwrap(), &Options::new()).unwrap().remove(0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(25), ..ProptestConfig::default() })]

    #[test]
    fn a_plan_survives_being_written_and_read(
        steps in prop::collection::vec(step(), 1..4),
        attempted in scalar(),
        version in select(&NUMBERS[..]),
    ) {
        let attempt = format!("attempt: [run: {{command: [echo, {attempted}, 'v${{version}}']}}]");
        let files = scenario(&steps, &attempt, [version, "a", "a"]);
        let original = files.plan(&Options::new()).unwrap();
        let (document, dir) = (original.document(), files.0.path().join("in/another/dir"));

        let planned_directly = plan_of(document.to_scenario(&dir.join("copy.yaml")));
        prop_assert_eq!(fingerprint(&planned_directly), fingerprint(&original));

        std::fs::create_dir_all(&dir).unwrap();
        std::fs::write(dir.join("copy.yaml"), document.to_yaml(&dir, |_| {}).unwrap()).unwrap();
        let read_again = plan_of(Scenario::find(&dir.join("copy.yaml")));
        prop_assert_eq!(fingerprint(&read_again), fingerprint(&original));
        prop_assert_eq!(read_again.document().steps, document.steps);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(25), ..ProptestConfig::default() })]

    #[test]
    fn changing_any_one_input_changes_the_definition_hash(
        steps in prop::collection::vec(step(), 1..3),
        block in select(vec!["STEPS", "repeat: {times: 2, steps: [STEPS]}", "parallel: [[STEPS], [run: {command: [x]}]]"]),
        // The last pair is one number in two spellings.
        (old, new) in select(vec![("a", "b"), ("1", "2"), ("1.1", "1.10")]),
        order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
        swapped in 0..3usize,
    ) {
        let hash = |[field, param, manifest, stack]: [&str; 4], order: &[usize]| {
            let readers = [
                &format!("run: {{command: [echo, {field}]}}"),
                "run: {command: [echo, 'v${version}']}",
                "apply: {cluster: hub, file: m.yaml}",
                "install: {cluster: hub, component: c}",
            ];
            let readers: Vec<&str> = order.iter().map(|index| readers[*index]).collect();
            let last = block.replace("STEPS", &readers.join(", ")) + ", attempt: [run: {command: [x]}]";
            let plan = scenario(&steps, &last, [param, &format!("m{manifest}"), stack]).plan(&Options::new()).unwrap();
            plan.inputs_of_steps(plan.steps.len()).definition_hash()
        };
        let original = hash([old; 4], &order);
        prop_assert_eq!(&hash([old; 4], &order), &original, "the same inputs in another directory");
        for (index, input) in ["a step's field", "a param", "a manifest", "a stack's step"].into_iter().enumerate() {
            let mut words = [old; 4];
            words[index] = new;
            prop_assert_ne!(&hash(words, &order), &original, "{}", input);
        }
        let mut reordered = order.clone();
        reordered.swap(swapped, swapped + 1);
        prop_assert_ne!(&hash([old; 4], &reordered), &original, "the order of two steps");
    }
}

#[test]
fn an_edit_inside_a_block_is_planned() {
    let files = Files::scenario("steps: [parallel: [[repeat: {times: 1, steps: [stop: hub]}], [stop: spoke]]]");
    let mut document = files.plan(&Options::new()).unwrap().document();
    let StepBody::Parallel(branches) = &mut document.steps[0].body else { panic!("the step is a `parallel`") };
    branches[0][0].children_mut()[0].when = Some(YamlValue::from("false"));
    branches[1].push(DocumentStep::leaf("start", "spoke"));
    let plan = plan_of(document.to_scenario(Path::new("edited.yaml")));
    let expected = ["1 parallel in 2 branches", "1.1.1 repeat 1 times", "1.2.1 stop spoke", "1.2.2 start spoke"];
    assert_eq!(outline(&plan, json!({})), expected);
}

#[test]
fn malformed_steps_in_a_disabled_block_are_kept() {
    let files = Files::scenario("steps: [{when: 'false', repeat: {times: 1, steps: [7, {stop: hub, start: hub}]}}]");
    let original = files.plan(&Options::new()).unwrap();
    assert_eq!(fingerprint(&plan_of(original.document().to_scenario(Path::new("copy.yaml")))), fingerprint(&original));
}

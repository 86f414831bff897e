//! Tests `paramsOn`, which gives params different defaults on each stack.

use super::*;

const SCENARIO: &str = "
params: {wait: 1s}
paramsOn: {upstream: {wait: 2s}}
variants: {plain: {}, slow: {params: {wait: 3s}}}
steps: []";

#[rstest]
#[case(Options::new(), "1s")]
#[case(Options::new().stack("upstream"), "2s")]
#[case(Options::new().stack("spoke=upstream"), "2s")]
#[case(Options::new().stack("upstream").stack("hub=bundled").stack("spoke=bundled"), "1s")]
#[case(Options::new().stack("upstream").variant("slow"), "3s")]
#[case(Options::new().stack("upstream").set("wait", "4s"), "4s")]
fn a_default_applies_on_its_stack_unless_a_variant_or_flag_overrides_it(#[case] options: Options, #[case] wait: &str) {
    let plan = Files::scenario(SCENARIO).plan(&options).unwrap();
    assert_eq!(plan.inputs.params_as_written()["wait"], wait);
}

#[rstest]
#[case("{upstrem: {wait: 2s}}", "did you mean `upstream`")]
#[case("{upstream: {weit: 2s}}", "unknown param `weit`")]
#[case("{upstream: {wait: 9s}}", "unknown `wait` value")]
fn a_mistake_is_refused(#[case] params_on: &str, #[case] message: &str) {
    let scenario = format!("params: {{wait: 1s}}\nallowed: {{wait: [1s, 2s]}}\nparamsOn: {params_on}\nsteps: []");
    Files::scenario(&scenario).is_refused(message);
}

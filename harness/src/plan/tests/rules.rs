//! Tests the mistakes in `inject` and `lift` that the planner can find.

use super::*;

const INJECT: &str = "inject: {as: a, cluster: hub, client: x, effect: lose-answer}";

fn steps(steps: &str) -> Files {
    Files::scenario(&format!("params: {{code: 500}}\nsteps: [{}]", steps.replace("INJECT", INJECT)))
}

#[rstest]
#[case("client: '(', effect: hold-watch", "`client` is not a valid regex")]
#[case("client: x, effect: {status: 200}", "status 200 is not an error")]
#[case("client: x, effect: {delay: 5}", "`5` is not a duration")]
#[case("client: x, effect: loseAnswer", "lose-answer")]
#[case("client: x, effect: 500", "status")]
#[case("client: x, effect: status", "status")]
#[case("client: x, effect: hold-watch, verb: list", "this effect applies only to watches")]
#[case("client: x, effect: kill-client, verb: POST", "create")]
#[case("client: x, effect: kill-client, resource: ConfigMap", "a lower-case plural")]
#[case("client: x, effect: kill-client, resource: deployments.apps", "without an API group")]
#[case("client: x, effect: kill-client, nth: 0", "nth")]
#[case("client: x, effect: kill-client, for: 5s", "require `effect: hold-watch`")]
#[case("client: x, effect: hold-watch, freeLeases: true", "requires `effect: kill-client`")]
#[case("client: x, effect: hold-watch, expire: true, interval: 1s", "remove one of the two")]
#[case("client: x, effect: conflict, verb: create", "only an `update` or a `patch`")]
#[case("client: x, effect: stale-restart, nth: 1", "needs `for`")]
#[case("client: x, effect: stale-restart, nth: 1, for: 0s", "needs `for`")]
#[case("client: x, effect: stale-restart, for: 5s", "fires only once")]
#[case("effect: kill-client", "client")]
fn a_wrong_rule_is_refused(#[case] keys: &str, #[case] message: &str) {
    steps(&format!("inject: {{as: a, cluster: hub, {keys}}}")).is_refused(message);
}

#[rstest]
#[case("lift: a", "no rule `a` is active")]
#[case("INJECT, lift: a, lift: a", "no rule `a` is active")]
#[case("INJECT, stop: hub, start: hub, lift: a", "until `lift`, `stop` or `destroy`")]
#[case("INJECT, INJECT", "active already")]
#[case("INJECT, lift: a, INJECT", "already named `a`")]
#[case("stop: hub, INJECT", "hub is not running")]
#[case("INJECT, upgrade: {cluster: hub, kubernetes: 1.34}", "lift it first")]
#[case("INJECT, lift: a, checkpoint: c", "put the checkpoint before it")]
#[case("parallel: [[INJECT], [lift: a]]", "two branches change the same fault")]
fn a_wrong_order_is_refused(#[case] order: &str, #[case] message: &str) {
    steps(order).is_refused(message);
}

#[test]
fn only_the_clusters_that_may_need_the_proxy_get_it() {
    let proxied = |files: Files, options: Options| files.plan(&options).map(|plan| json!(plan.needs.proxied));
    let save = "save: {as: s, cluster: hub, object: {apiVersion: v1, kind: Namespace}, value: object.metadata.name}";
    let perhaps = format!("{save}, {{when: 'params.s == \"b\"', INJECT}}");
    assert_eq!(proxied(steps(&perhaps), Options::new()), Ok(json!(["hub"])));
    assert_eq!(proxied(steps("{when: 'false', INJECT}"), Options::new()), Ok(json!([])));
    assert_eq!(proxied(steps("INJECT"), Options::new().proxy("spoke")), Ok(json!(["hub", "spoke"])));
    let unknown = proxied(steps("INJECT"), Options::new().proxy("hbu")).unwrap_err().to_string();
    assert!(unknown.starts_with("--proxy: unknown cluster `hbu`"), "{unknown}");
}

#[test]
fn a_rule_can_come_again_in_each_round_and_its_lift_is_on_its_cluster() {
    let inject = "inject: {as: 7, cluster: spoke, client: 7, effect: {status: '${code}'}}";
    let round = format!("{inject}, eventually: {{seen: 7}}, lift: 7");
    let plan = steps(&format!("repeat: {{times: 2, steps: [{round}]}}")).plan(&Options::new()).unwrap();
    assert_eq!(plan.steps[0].children()[5].clusters, ["spoke"]);
}

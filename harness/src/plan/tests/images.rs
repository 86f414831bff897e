//! Tests which image a step gets: by tag, by cluster, by variant and from a config.

use super::*;

const IMAGES: &str = "params: {v: v2, none: ''}
images: {app: {ref: 'registry:5000/app:v1@sha256:00', path: /app}, tool: {binary: bash}}";

fn using(image: &str, more: &str) -> Files {
    let step = |cluster: &str| format!("run: {{cluster: {cluster}, command: ['${{images.{image}}}']}}");
    Files::scenario(&format!("{IMAGES}\n{more}\nsteps: [{}, {}]", step("hub"), step("spoke")))
}

fn all_plans(files: &Files, options: &Options) -> Result<Vec<Plan>> {
    Plan::of_all(&[Scenario::find(&files.0.path().join("s.yaml"))?], options)
}

#[track_caller]
fn assert_error_contains(result: Result<impl Sized>, message: &str) {
    let error = result.map(drop).unwrap_err().to_string();
    assert!(error.contains(message), "`{message}` is not in: {error}");
}

#[test]
fn a_tag_is_another_image_from_the_same_repository() {
    let plan = using("app:${v}", "").plan(&Options::new().image("app", "mine")).unwrap();
    assert_eq!(words(&plan), ["app:v2", "app:v2"]);
    let image = plan.inputs.image("app:v2").unwrap();
    assert_eq!((image.reference.as_deref(), image.path.as_deref()), (Some("registry:5000/app:v2"), Some("/app")));
    assert!(plan.inputs.override_of("app:v2").is_none(), "a build is not the release that it is upgraded from");
    assert_eq!(plan.inputs.image("tool:v2").unwrap().binary, None);
    assert_eq!(words(&using("app:${none}", "").plan(&Options::new()).unwrap()), ["app", "app"]);
    using("app:a b", "").is_refused("not a valid tag");
    using("ap:v2", "").is_refused("did you mean `app`");
}

#[test]
fn a_flag_that_names_a_cluster_replaces_the_image_only_there() {
    let options = Options::new().image("spoke/app", "mine").image("app", "theirs");
    let plan = all_plans(&using("app", ""), &options).unwrap().remove(0);
    assert_eq!(json!(plan.needs.images), json!({"hub": ["app"], "spoke": ["spoke/app"]}));
    let source = |key: &str| plan.inputs.override_of(key).unwrap().value.as_str();
    assert_eq!([source("app"), source("spoke/app")], ["theirs", "mine"]);
}

#[test]
fn a_check_sees_the_image_of_its_own_cluster() {
    let pod = "object: {apiVersion: v1, kind: Pod, spec: {containers: [image: '${images.app}']}}";
    let steps = format!("steps: [eventually: {{all: [{{cluster: spoke, {pod}}}, {{cluster: hub, {pod}}}]}}]");
    let plan = Files::scenario(&format!("{IMAGES}\n{steps}")).plan(&Options::new().image("spoke/app", "mine")).unwrap();
    let seen: Value =
        plan.needs.checked.iter().map(|check| check.partial.0["spec"]["containers"][0]["image"].clone()).collect();
    assert_eq!(seen, json!(["spoke/app", "app"]));
}

#[rstest]
#[case("spoke/tool", "--image spoke/tool is never used: no step of this run names that image on spoke")]
#[case("spok/app", "unknown cluster `spok`")]
#[case("spoke/ap", "unknown image `ap`")]
#[case("app:v3", "--image app:v3 is never used")]
fn a_flag_that_would_do_nothing_is_refused(#[case] name: &str, #[case] message: &str) {
    assert_error_contains(all_plans(&using("app", ""), &Options::new().image(name, "mine")), message);
}

#[test]
fn an_image_that_may_not_run_needs_no_step() {
    let varied = "mayNotRun: [tool]\nvariants: {old: {images: {tool: {ref: 'tool:old'}}}}";
    all_plans(&using("app", varied), &Options::new()).unwrap();
    let options = Options::new().image("spoke/tool", "mine");
    all_plans(&using("app", "mayNotRun: [spoke/tool]"), &options).unwrap();
    assert_error_contains(all_plans(&using("app", "mayNotRun: [app]"), &options), "is never used");
}

#[rstest]
#[case("app", 1)]
#[case("registry:5000/app:v1", 1)]
#[case("${images.app}", 0)]
fn a_plain_name_in_load_gets_a_warning(#[case] image: &str, #[case] count: usize) {
    let files = Files::scenario(&format!("{IMAGES}\nsteps: [load: {{cluster: hub, images: ['{image}']}}]"));
    let warnings = files.plan(&Options::new()).unwrap().needs.warnings;
    let of_load = warnings.iter().filter(|warning| warning.contains(&format!("`{image}` loads nothing")));
    assert_eq!(of_load.count(), count, "{warnings:?}");
}

#[test]
fn variants_differ_in_images() {
    let variants = |name: &str| format!("variants: {{old: {{images: {{{name}: {{ref: 'app:old'}}}}}}, new: {{}}}}");
    let plans = all_plans(&using("app", &variants("app")), &Options::new()).unwrap();
    let image = plans[0].inputs.image("app").unwrap();
    assert_eq!((image.reference.as_deref(), image.path.as_deref()), (Some("app:old"), Some("/app")));
    assert!(plans[0].inputs.image_is_chosen("app") && !plans[1].inputs.image_is_chosen("app"));
    using("app", &variants("ap")).is_refused("did you mean `app`");
    using("app", &variants("tool")).is_refused("`tool` is never used");
}

fn config(files: Files, text: &str, flags: Options) -> Result<(Files, Vec<Plan>)> {
    let files = files.with("etc/c.yaml", text).with("etc/bin/app", "").with("etc/own/stack.yaml", "name: own");
    let plans = all_plans(&files, &flags.config(files.0.path().join("etc/c.yaml"))?)?;
    Ok((files, plans))
}

#[test]
fn paths_in_a_config_are_relative_to_it_and_flags_override_it() {
    let text = "stack: own\nparams: {v: 1.10, none: ./src}\nimages: {app: bin/app, tool: 'tool:1', 'app:v9': 'app:9'}";
    let (files, plans) = config(using("app", ""), text, Options::new()).unwrap();
    let (inputs, etc) = (&plans[0].inputs, files.0.path().join("etc"));
    assert_eq!(inputs.stacks.label(), "own");
    assert_eq!(json!(inputs.params_as_written()), json!({"v": "1.10", "none": etc.join("src")}));
    assert_eq!(inputs.override_of("app").unwrap().value, etc.join("bin/app").display().to_string());
    assert_eq!(inputs.override_of("tool").unwrap().value, "tool:1");

    let flags = set("v", "3").stack("bundled").image("app", "mine");
    let (_, plans) = config(using("app", ""), text, flags).unwrap();
    let inputs = &plans[0].inputs;
    assert_eq!((inputs.stacks.label().as_str(), &inputs.params_as_written()["v"]), ("bundled", &json!("3")));
    assert_eq!(inputs.override_of("app").unwrap().value, "mine");
    let command = plans[0].command().join(" ");
    assert!(
        command.contains("c.yaml --stack bundled --set v=3 --image app=mine") && !command.contains("tool"),
        "{command}"
    );
}

#[rstest]
#[case("image: {}", "c.yaml:1: unknown key `image`")]
#[case("- a", "a config is a map")]
#[case("params: {vv: 1}", "--config: unknown param `vv`")]
#[case("params: {v: }", "`v` has no value")]
#[case("images: {ap: a}", "--config: unknown image `ap`")]
#[case("images: {spoke/tool: a}", "spoke/tool is never used")]
fn a_config_with_a_mistake_is_refused(#[case] text: &str, #[case] message: &str) {
    assert_error_contains(config(using("app", ""), text, Options::new()), message);
}

#[test]
fn a_variant_overrides_a_config_and_a_flag_overrides_both() {
    let variants = "variants: {old: {params: {v: old}, images: {app: {ref: 'app:old'}}}, new: {}}";
    let chosen = |images: &str, flags: Options| -> Value {
        let (_, plans) =
            config(using("app", variants), &format!("params: {{v: config}}\nimages: {images}"), flags).unwrap();
        let of_plan = |plan: &Plan| {
            let image = plan.inputs.override_of(plan.needs.images["spoke"].first().unwrap());
            json!([plan.inputs.params_as_written()["v"], image.map(|image| &image.value)])
        };
        plans.iter().map(of_plan).collect()
    };
    for images in ["{app: 'app:config'}", "{spoke/app: 'app:config'}"] {
        assert_eq!(chosen(images, Options::new()), json!([["old", null], ["config", "app:config"]]));
        assert_eq!(chosen(images, set("v", "flag").image("app", "mine")), json!([["flag", "mine"], ["flag", "mine"]]));
    }
}

#[test]
fn a_config_image_is_refused_if_the_steps_use_only_other_tags() {
    let with_config =
        |more: &str, flags: Options| config(using("app:${v}", more), "images: {app: mine, tool: unused}", flags);
    assert_error_contains(with_config("", Options::new()), "the image app is never used");
    with_config("mayNotRun: [app]", Options::new()).unwrap();
    with_config("variants: {old: {}, mine: {params: {v: ''}}}", Options::new().variant("old")).unwrap();
}

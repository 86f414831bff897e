//! Bad input gets its file, line and cause before any cluster starts. These need no Docker.

use hubspoke_test_support::repository;
use rstest::rstest;

use crate::support::*;

const HEAD: &str = "name: s\nparams: {n: 1}\nclusters: {main: {}}\nsteps:\n";
const APPLY: &str = "  - apply: {cluster: main, file: my objects.yaml}\n";
const OBJECT: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

/// Docker is out of reach, so status 2 also shows that the mistake was found first.
#[track_caller]
fn refusal(workdir: &Workdir, arguments: &[&str]) -> String {
    exits(2, workdir.command(arguments).env("DOCKER_HOST", format!("unix://{}", workdir.path("absent.sock").display())))
}

#[rstest]
#[case("  - aply: {}", "s.yaml:5: unknown verb `aply`; did you mean `apply`?")]
#[case("  - stop: main\n  - start: mian", "s.yaml:6: unknown cluster `mian`; did you mean `main`?")]
#[case("  - start: main", "s.yaml:5: at this point, cluster main is not stopped")]
#[case("  - run:\n      command: [ls]\n      timeout: soon", "s.yaml:7: `timeout`: `soon` is not a duration")]
#[case("  - run:\n      command: [ls]\n      timout: 1s", "s.yaml:7: unknown key `timout`; did you mean `timeout`?")]
#[case("  - run: {command: ['${m}']}", "s.yaml:5: unknown param `m`")]
#[case("  - {when: 'params.n ==', stop: main}", "is not valid CEL")]
#[case(
    "  - {when: 'params.n == 1', eventually: {cluster: main, absent: {apiVersion: v1, kind: Pod}}}",
    "`when` goes on actions only"
)]
#[case(
    "  - eventually: {cluster: main, absent: {apiVersion: v1, kind: Pod, name: a}}",
    "`name` belongs under `metadata`"
)]
#[case("  - eventually: {cluster: main, log: {namespace: a, selector: b, matches: '('}}", "s.yaml:5")]
#[case("  - eventually: {seen: nothing}", "unknown earlier watch")]
#[case("  - install: {cluster: main, component: hubb}", "did you mean `hub`?")]
#[case("  - apply: {cluster: main, file: absent.yaml}", "s.yaml:5: cannot read")]
#[case("  - repeat: {times: 4000000000, steps: [run: {command: [ls]}]}", "limit of 100000 steps")]
#[case("  - stop: [", "s.yaml:")]
#[case("about:\u{a0}text\nsource: text", "line 5 has a no-break space")]
#[case("  - stop: main\nname: again", "s.yaml:6")]
fn a_bad_scenario(#[case] steps: &str, #[case] message: &str) {
    let workdir = Workdir::with(&format!("{HEAD}{steps}\n"));
    for command in ["check", "run"] {
        assert_has(&refusal(&workdir, &[command, "s.yaml"]), &[message]);
    }
}

#[rstest]
#[case(&["hub-reimprot"], "did you mean `hub-reimport`?")]
#[case(&["hub-reimport", "--variant=fixd"], "did you mean `fixed`?")]
#[case(&["hub-reimport", "--set=cleanup=false"], "did you mean `cleanUp`?")]
#[case(&["local-cluster-upgrade", "--set=fault=outtage"], "did you mean `outage`?")]
#[case(&["hub-reimport", "--set=cleanUp=perhaps"], "not of the same type")]
#[case(&["hub-reimport", "--image=descheduler-4.7=/bin/sh"], "never used")]
#[case(&["addon-rollout", "--variant=cached", "--stack=upstream"], "does not support stack upstream")]
#[case(&["hub-reimport", "--stack=upstream", "--offline"], "--set source=DIR")]
#[case(&["operator-upgrade", "--stack=upstream"], "--set olmSource=DIR")]
#[case(&["hub-reimport", "--stack=nowhere"], "stack.yaml")]
fn bad_arguments(#[case] arguments: &[&str], #[case] message: &str) {
    assert_has(&refusal(&Workdir::new(), &[&["run"], arguments].concat()), &[message]);
}

const CHOOSY: &str = "name: s
stack: .
params: {fault: none}
allowed: {fault: [none, outage]}
variants: {only: {params: {fault: outage}}}
clusters: {main: {}}
steps:
  - install: {cluster: main, component: app, with: {mode: quick}}
";
const CHOOSY_STACK: &str = "name: own
params: {channel: stable}
allowed: {channel: [stable, beta]}
components:
  app:
    params: {mode: slow}
    allowed: {mode: [slow, quick]}
    steps: []
  outer:
    params: {inner: null}
    steps: [install: {cluster: main, component: app, with: {mode: '${inner}'}}]
";

#[rstest]
#[case("{fault: none}", "{fault: non}", "s.yaml:3: unknown `fault` value `non`; did you mean `none`?")]
#[case("{fault: outage}", "{fault: outtage}", "s.yaml:5: unknown `fault` value `outtage`; did you mean `outage`?")]
#[case("{fault: [", "{falt: [", "s.yaml:4: `allowed`: unknown param `falt`; did you mean `fault`?")]
#[case("[none, outage]", "[]", "s.yaml:4: `allowed` lists no value for `fault`")]
#[case("[none, outage]", "none", "s.yaml:4: `fault`: invalid type")]
#[case("{mode: quick}", "{mode: fast}", "s.yaml:8: unknown `mode` value `fast`; choose from: slow, quick")]
#[case("app, with: {mode: quick}", "outer, with: {inner: quik}", "stack.yaml:11: unknown `mode` value `quik`")]
#[case("{channel: stable}", "{channel: stabel}", "stack.yaml:2: unknown `channel` value `stabel`")]
#[case("{mode: slow}", "{mode: slo}", "stack.yaml:6: unknown `mode` value `slo`")]
#[case("{mode: [", "{channel: [", "stack.yaml:7: `allowed`: unknown param `channel`")]
fn a_value_that_is_not_allowed(#[case] right: &str, #[case] wrong: &str, #[case] message: &str) {
    let workdir = Workdir::with(&CHOOSY.replace(right, wrong));
    workdir.write("stack.yaml", CHOOSY_STACK.replace(right, wrong));
    assert_has(&refusal(&workdir, &["check", "s.yaml"]), &[message]);
}

#[test]
fn set_takes_only_allowed_values() {
    let workdir = Workdir::with(CHOOSY);
    workdir.write("stack.yaml", CHOOSY_STACK);
    workdir.exits(0, &["check", "s.yaml", "--set=fault=none", "--set=channel=beta"]);
    assert_has(&refusal(&workdir, &["run", "s.yaml", "--set=fault=outtage"]), &["--set fault:", "mean `outage`?"]);
    assert_has(&refusal(&workdir, &["run", "s.yaml", "--set=channel=betta"]), &["--set channel:", "mean `beta`?"]);
}

#[test]
fn a_saved_value_is_not_held_to_allowed_before_it_is_known() {
    let steps =
        "  - save: {as: found, cluster: main, object: {apiVersion: v1, kind: Node}, value: object.metadata.name}
  - install: {cluster: main, component: outer, with: {inner: '${found}'}}
";
    let workdir = Workdir::with(&format!("{CHOOSY}{steps}"));
    workdir.write("stack.yaml", CHOOSY_STACK);
    workdir.exits(0, &["check", "s.yaml"]);
}

#[test]
fn bad_input_stops_a_bisection() {
    Workdir::new().exits(128, &["run", "hub-reimport", "--bisect"]);
    for partial in [&["--checkpoints"][..], &["--reuse=0a1b2c3d", "--from=2"]] {
        let arguments = [&["run", "hub-reimport", "--variant=fixed", "--bisect"], partial].concat();
        assert_has(&Workdir::new().exits(128, &arguments), &["cannot be used with"]);
    }
    Workdir::new().exits(128, &["run", "hub-reimport", "--bisect", "--no-such-flag"]);
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[rstest]
#[case::bom(|text: &str| format!("\u{feff}{text}").into())]
#[case::crlf(|text: &str| text.replace('\n', "\r\n").into())]
#[case::utf16_le(|text: &str| utf16(text, u16::to_le_bytes))]
#[case::utf16_be(|text: &str| utf16(text, u16::to_be_bytes))]
#[case::comments_and_empty_documents(|text: &str| format!("{text}# é\n---\n# nothing\n---\n").into())]
fn files_as_people_save_them(#[case] save: fn(&str) -> Vec<u8>) {
    let workdir = Workdir::new();
    workdir.write("s.yaml", save(&format!("{HEAD}{APPLY}")));
    workdir.write("my objects.yaml", save(OBJECT));
    workdir.exits(0, &["check", "s.yaml"]);
    // Read to its end, and with the right line numbers.
    workdir.write(
        "my objects.yaml",
        save(&format!("{OBJECT}---\napiVersion: v1\nkind: List\nitems:\n  - {{apiVersion: v1, kind: Pod}}\n")),
    );
    assert_has(&refusal(&workdir, &["check", "s.yaml"]), &["my objects.yaml:8: this Pod needs `metadata.name`"]);
}

#[rstest]
#[case::size(format!("# {}", "x".repeat(64 << 20)), "limit of 64 MiB")]
#[case::documents("---\n".repeat(100_001), "limit of 100000 documents")]
#[case::nesting(format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "depth limit of 100 levels")]
#[case::far_too_deep("[".repeat(100_000), "depth limit of 100 levels")]
#[case::deep_blocks("- ".repeat(1000), "depth limit of 100 levels")]
#[case::aliases((1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| text + &format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))), "limit of 1000000 keys and values")]
#[case::merges((1..40).fold("a0: &a0 {x: y}\n".to_owned(), |text, n| text + &format!("a{n}: &a{n} {{<<: [*a{0}, *a{0}]}}\n", n - 1)), "limit of 1000000 keys and values")]
#[case::aliases_over_documents(format!("---\na: &a [{}]\nb: [{}]\n", "x, ".repeat(300), "*a, ".repeat(300)).repeat(20), "s.yaml:36: aliases expand")]
#[case::aliased_text(format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(100)), "aliases expanded, larger than the limit of 64 MiB")]
#[case::empty(String::new(), "the file is empty")]
fn files_past_a_limit(#[case] content: String, #[case] message: &str) {
    assert_has(
        &refusal(&Workdir::with(&content), &["check", "s.yaml"]).to_lowercase(),
        &["s.yaml:", &message.to_lowercase()],
    );
}

#[rstest]
#[case::documents(format!("---\n{OBJECT}").repeat(3000))]
#[case::bundle(format!("{OBJECT}spec:\n{}", format!("- {{type: string, description: {}}}\n", "x ".repeat(70)).repeat(30_000)))]
#[case::aliases_and_merges(format!("{OBJECT}base: &base {{a: b}}\nspec:\n{}", "- *base\n- {<<: *base, c: d}\n".repeat(11_000)))]
#[case::nesting(format!("{OBJECT}spec: {}{}", "[".repeat(99), "]".repeat(99)))]
fn large_manifests_are_within_the_limits(#[case] manifests: String) {
    let workdir = Workdir::with(&format!("{HEAD}{APPLY}"));
    workdir.write("my objects.yaml", manifests);
    workdir.exits(0, &["check", "s.yaml"]);
}

#[test]
fn the_upstream_stack_plans_every_scenario_that_supports_it() {
    let workdir = Workdir::new();
    workdir.write("deploy/chart/crds/one.yaml", OBJECT);
    let olm = format!("--set=olmSource={}", workdir.path("").display());
    for stack in ["--stack=upstream", "--stack=spoke=upstream", "--stack=hub=upstream"] {
        let planned = exits(
            0,
            workdir.command(&["check", "hub-reimport", "work-and-addon", stack]).env_remove("HUBSPOKE_OFFLINE"),
        );
        assert_has(&planned, &["ok (reported, fixed, crd-kept, no-rebuild)"]);
    }
    let missing = workdir.exits(3, &["prepare", "operator-upgrade", "--stack=upstream", "--offline", &olm]);
    assert_has(&missing, &["--image olm=", "--image descheduler-4.8="]);
}

#[test]
fn the_committed_schema_is_current() {
    let committed = std::fs::read_to_string(repository().join("docs/scenario.schema.json")).unwrap();
    assert!(Workdir::new().exits(0, &["schema"]) == committed, "run `hubspoke schema >docs/scenario.schema.json`");
}

#[rstest]
fn completions_know_the_flags(#[values("bash", "zsh", "fish")] shell: &str) {
    assert_has(&Workdir::new().exits(0, &["completions", shell]), &["bisect", "node-image"]);
}

#[test]
fn check_takes_memory_in_proportion_to_the_file() {
    let save = |n| {
        format!("  - save: {{as: v{n}, cluster: hub, object: {{apiVersion: v1, kind: Node}}, value: object.kind}}\n")
    };
    let workdir =
        Workdir::with(&format!("name: s\nclusters: {{hub: {{}}}}\nsteps:\n{}", String::from_iter((0..3000).map(save))));
    let mut limited = std::process::Command::new("prlimit");
    limited.arg("--data=500000000").arg(hubspoke_test_support::binaries().join("hubspoke"));
    exits(0, limited.arg("check").arg(workdir.path("s.yaml")));
}

#[test]
fn check_finds_a_missing_binary_of_a_config() {
    let workdir = Workdir::with("{name: s, clusters: {hub: {}}, steps: [install: {cluster: hub, component: hub}]}");
    workdir.write("bin/other", "");
    for path in ["./out/controllers", "bin/controllers"] {
        workdir.write("config.yaml", format!("images: {{controllers: {path}}}"));
        let said = workdir.exits(2, &["check", "s.yaml", "--config=config.yaml"]);
        assert_has(&said, &["the config's image controllers: there is no file"]);
    }
}

#[test]
fn an_error_names_its_stack_and_each_choice_once() {
    let step = "import: {hub: hub, cluster: spoke, with: {nothingLikeIt: 1}}";
    let said = Workdir::with(&format!("{{name: s, clusters: {{hub: {{}}, spoke: {{}}}}, steps: [{step}]}}"))
        .exits(2, &["check", "s.yaml"]);
    assert_has(&said, &["(stack bundled)"]);
    assert_eq!(said.matches("leaseDurationSeconds").count(), 1, "{said}");
}

#[test]
fn check_skips_the_included_files_of_a_directory() {
    let workdir = Workdir::with("{name: s, clusters: {hub: {}}, steps: [include: a.yaml, include: b.yaml]}");
    workdir.write("a.yaml", "- eventually: {cluster: hub, object: nodes}");
    workdir.write("b.yaml", "params: {}\nsteps: [outage: hub]");
    assert_eq!(workdir.exits(0, &["check", "."]).trim(), "./s.yaml: ok (default)");
}

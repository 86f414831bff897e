//! Opens report.html in a real browser. This needs no Docker.

use serde_json::{Value, json};

use crate::support::*;

const BROWSERS: [&str; 3] = ["chromium-headless-shell", "chromium", "google-chrome"];
const HOSTILE: &str = r#"</style></option></pre><img src=x id="injected">"#;

/// Chooses options in the filters as a user would, and writes what it then sees into its own title.
const DRIVER: &str = r#"<iframe src="hubspoke-out/report.html" width="1200" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const choose = (name, option) => { page.querySelector(`select[name=${name}]`).value = option; };
  const visible = () => [...page.querySelectorAll('.row')].filter(row => frames[0].getComputedStyle(row).display != 'none');
  const counts = [visible().length];
  for (const [name, option] of [['cluster', 'spoke'], ['kind', 'Pod'], ['client', 'client-1']]) {
    choose(name, option);
    counts.push(visible().length);
  }
  const [step, change] = visible().map(row => row.textContent);
  const seen = JSON.stringify({counts, step, change, injected: !!page.getElementById('injected')});
  document.title = seen.replaceAll('<', '\\u003c').replaceAll('>', '\\u003e');
};
</script>"#;

fn change(number: usize) -> Value {
    let client = if number.is_multiple_of(5) { HOSTILE.into() } else { format!("client-{}", number % 5) };
    let (cluster, kind) = (["hub", "spoke"][number % 2], ["Pod", HOSTILE][number / 2 % 2]);
    json!({
        "event": "objectChanged", "at": 2 + number, "cluster": cluster, "kind": kind, "object": "a/b", "change": "changed",
        "client": client, "fields": [{"path": "spec.text", "before": "1", "after": HOSTILE}],
    })
}

#[test]
fn the_timeline_is_filtered_and_stays_text() {
    let workdir = Workdir::new();
    let start = [
        json!({"event": "runStarted", "scenario": "s", "variant": "v", "stack": "none", "at": 0}),
        json!({"event": "booting", "run": "r", "clusters": ["hub", "spoke"], "at": 0}),
        json!({"event": "stepStarted", "step": "1", "name": "stop spoke", "clusters": ["spoke"], "fault": true, "at": 1}),
    ];
    let events: String = start.into_iter().chain((0..10_000).map(change)).map(|event| format!("{event}\n")).collect();
    workdir.write("hubspoke-out/run/events.jsonl", events);
    workdir.exits(0, &["report"]);
    workdir.write("driver.html", DRIVER);

    let is_installed = |name: &&str| tool(name).arg("--version").output().is_ok();
    let mut browser = tool(BROWSERS.into_iter().find(is_installed).expect("no browser; run `ci/setup browser`"));
    browser.args([
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    browser.arg(format!("--user-data-dir={}", workdir.path("profile").display()));
    let page = printed(browser.arg("--dump-dom").arg(workdir.path("driver.html")));
    let title = page.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0;
    let seen: Value = serde_json::from_str(title).unwrap();

    assert_eq!([&seen["counts"], &seen["injected"]], [&json!([10_001, 5_001, 2_501, 501]), &json!(false)]);
    assert_has(seen["step"].as_str().unwrap(), &["step 1: stop spoke"]);
    assert_has(
        seen["change"].as_str().unwrap(),
        &["Pod a/b changed by client-1", &format!("~ spec.text: 1 → {HOSTILE}")],
    );
}

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use rstest::rstest;
use serde_json::json;

use super::*;

const SECRET: &str = "ZZ p@ss\"w'o&r<d>/é\\1";

fn redactor_for(value: Value) -> Redactor {
    let redactor = Redactor::default();
    redactor.learn(&value);
    redactor
}

fn secret(key: &str, content: &str) -> Value {
    json!({"kind": "Secret", "data": {key: BASE64_STANDARD.encode(content)}})
}

#[rstest]
fn a_known_value_is_found_in_base64_at_any_offset(#[values("", "a", "ab")] prefix: &str) {
    let redactor = redactor_for(json!({"spec": [{"kind": "Secret", "stringData": {"k": SECRET}}]}));
    let redacted = redactor.text(&BASE64_STANDARD.encode(format!("{prefix}{SECRET} tail")));
    assert!(redacted.contains(REDACTED) && redacted.len() < 30, "{redacted}");
}

#[rstest]
#[case::json(r#"ZZ p@ss\"w'o&r<d>/é\\1"#)]
#[case::json_twice(r#"ZZ p@ss\\\"w'o&r<d>/é\\\\1"#)]
#[case::go(r#"ZZ p@ss\"w'o\u0026r\u003cd\u003e/é\\1"#)]
#[case::python(r#"ZZ p@ss\"w'o&r<d>/\u00e9\\1"#)]
#[case::url("ZZ%20p%40ss%22w%27o%26r%3Cd%3E%2F%C3%A9%5C1")]
#[case::python_url("ZZ%20p%40ss%22w%27o%26r%3Cd%3E/%C3%A9%5C1")]
#[case::python_html(r"ZZ p@ss&quot;w&#x27;o&amp;r&lt;d&gt;/é\1")]
#[case::form("ZZ+p%40ss%22w%27o%26r%3Cd%3E%2F%C3%A9%5C1")]
#[case::html(r"ZZ p@ss&#34;w&#39;o&amp;r&lt;d&gt;/é\1")]
#[case::shell(r#"ZZ p@ss"w'\''o&r<d>/é\1"#)]
#[case::yaml(r#"ZZ p@ss"w''o&r<d>/é\1"#)]
#[case::go_bytes("90 90 32 112 64 115 115 34 119 39 111 38 114 60 100 62 47 195 169 92 49")]
fn a_known_value_is_found_however_it_is_escaped(#[case] encoding: &str) {
    assert_eq!(redactor_for(secret("k", SECRET)).text(&format!("[{encoding}]")), "[[redacted]]");
}

#[rstest]
#[case::pod_environment(json!({"env": [{"name": "DB_PASSWORD", "value": "ZZvalue"}]}))]
#[case::command_environment(json!({"env": {"API_TOKEN": "ZZvalue"}}))]
#[case::short_name(json!({"DB_PASS": "ZZvalue"}))]
#[case::helm_values(json!({"oauth": {"clientSecret": "ZZvalue"}}))]
#[case::ambiguous_name(json!({"webhookSecret": "ZZvalue"}))]
#[case::next_argument(json!(["--password", "ZZvalue"]))]
#[case::same_argument(json!(["--client-secret=ZZvalue"]))]
#[case::set(json!(["helm", "--set", "a=b,oauth.clientSecret=ZZvalue,c=d"]))]
#[case::curl(json!(["curl", "-u", "admin:ZZvalue"]))]
#[case::script(json!("login --password ZZvalue && true"))]
#[case::url(json!({"DATABASE_URL": "postgres://app:ZZvalue@db/app"}))]
#[case::escaped_in_url(json!("https://app:%5AZvalue@host"))]
#[case::query(json!("https://host/?access_token=ZZvalue&page=2"))]
#[case::header(json!(format!("Authorization: Basic {}", BASE64_STANDARD.encode("admin:ZZvalue"))))]
#[case::annotation(json!({"last": json!({"kind": "Pod", "env": [{"name": "TOKEN", "value": "ZZvalue"}]}).to_string()}))]
#[case::yaml(secret("config.yaml", "db:\n  password: >-\n    ZZvalue\n"))]
#[case::ini(secret("app.ini", "[db]\r\npassword = ZZvalue\r\n"))]
#[case::xml(secret("settings.xml", "<server>\n  <password>ZZvalue</password>\n</server>"))]
#[case::redis(secret("redis.conf", "port 6379\nrequirepass ZZvalue\n"))]
#[case::netrc(secret(".netrc", "machine h login me password ZZvalue"))]
#[case::pgpass(secret(".pgpass", "db:5432:app:postgres:ZZvalue\n"))]
#[case::docker(secret(".dockerconfigjson", &json!({"auths": {"r.test": {"auth": BASE64_STANDARD.encode("me:ZZvalue")}}}).to_string()))]
fn a_secret_is_learned_from_its_location(#[case] mut value: Value) {
    let redactor = redactor_for(value.clone());
    assert_eq!(redactor.text("it is ZZvalue."), "it is [redacted].");
    redactor.value(&mut value);
    assert!(!value.to_string().contains("ZZ"), "{value}");
}

#[test]
fn a_random_value_in_a_secret_is_redacted_whatever_its_name() {
    let redactor = redactor_for(secret("config", "server: https://hub.example:6443\nseed: ZZ4kq9Lm2x\n"));
    assert_eq!(redactor.text("ZZ4kq9Lm2x for https://hub.example:6443"), "[redacted] for https://hub.example:6443");
}

#[test]
fn a_key_is_found_line_by_line_and_its_certificate_stays() {
    let pair = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    let (key, certificate) = (pair.signing_key.serialize_pem(), pair.cert.pem());
    let redactor = redactor_for(json!([secret("tls.key", &key), secret("tls.crt", &certificate)]));
    assert_eq!(redactor.text(key.lines().nth(1).unwrap()), REDACTED);
    assert_eq!(redactor.text(&certificate), certificate);
}

#[rstest]
#[case("a -----BEGIN EC PRIVATE KEY-----\nxyz\n-----END EC PRIVATE KEY----- b", "a [redacted] b")]
#[case("got eyJhbGciOiJSUzI1.eyJhdWQiOlsiaHR0.c2ln now", "got [redacted] now")]
#[case("Authorization: Bearer abcdef.123456", "Authorization: Bearer [redacted]")]
#[case("map[Authorization:[Basic YWRtaW46cHc=]]", "map[Authorization:[Basic [redacted]]]")]
#[case(r#"{\"client-key-data\": \"QUJDREVGRw==\"}"#, r#"{\"client-key-data\": \"[redacted]\"}"#)]
#[case(r#"{"password":"two \"odd\" words","a":1}"#, r#"{"password":"[redacted]","a":1}"#)]
#[case("token: abcdef.0123456789abcdef", "token: [redacted]")]
#[case("token: password=swordfish", "token: [redacted]")]
#[case("password: swordfish\nnext", "password: [redacted]\nnext")]
#[case("dial redis://:p@ss@cache:6379/0", "dial redis://:[redacted]@cache:6379/0")]
#[case("clone https://ghp_0123456789abcdef@host/x", "clone https://[redacted]@host/x")]
#[case("app:swordfish@tcp(db:3306)/app", "app:[redacted]@tcp(db:3306)/app")]
#[case("--set clientSecret=swordfish --wait", "--set clientSecret=[redacted] --wait")]
fn an_unknown_secret_is_found_by_its_format(#[case] text: &str, #[case] expected: &str) {
    assert_eq!(Redactor::default().text(text), expected);
    assert_eq!(Redactor::default().text(expected), expected);
}

#[rstest]
#[case("the token expired")]
#[case("token: Unauthorized")]
#[case("failed to fetch token: serviceaccounts \"web\" not found")]
#[case("cannot get token: x509: certificate signed by unknown authority")]
#[case("reading token: /var/run/secrets/token is empty")]
#[case("spec.password: Required value")]
#[case("bearer authentication and basic validation failed")]
#[case("--hub-kubeconfig-secret=hub-kubeconfig-secret --token --verbose")]
#[case(r#""Syncing" secret="default/web-7d9f8" key="default/Web12345678""#)]
#[case("--- PASS: TestE2E (0.1s)")]
#[case("https://host:6443/users/me@example.test")]
#[case("connect to postgres as postgres on cluster1 with hub-kubeconfig-secret")]
fn an_ordinary_error_message_is_not_redacted(#[case] text: &str) {
    let redactor = redactor_for(json!([
        secret("username", "postgres"),
        secret("POSTGRES_USER", "postgres\n"),
        secret("config.yaml", "user: postgres\ncluster: cluster1\nauth: enabled\n"),
        {"hubKubeconfigSecret": "hub-kubeconfig-secret", "message": "cannot check the password: Unauthorized"},
        {"env": [{"name": "TOKEN", "value": "$(OTHER_TOKEN)"}]},
    ]));
    assert_eq!(redactor.text(text), text);
}

#[test]
fn even_short_data_is_blanked_inside_objects_and_annotations() {
    let secret = json!({"kind": "Secret", "data": {"k": "eA=="}});
    let pod = json!({"env": [{"name": "PASSWORD", "value": "x"}], "args": ["--token", "y"]});
    let mut work = json!({"metadata": {"annotations": {"last": secret.to_string()}}, "manifests": [secret, pod]});
    Redactor::default().value(&mut work);
    assert_eq!(work.to_string().matches(REDACTED).count(), 4, "{work}");
}

proptest! {
    #[test]
    fn a_secret_is_redacted_in_any_surrounding_text(planted in "ZZ\\PC{4,20}Z", before in "\\PC{0,9}", after in "\\PC{0,9}") {
        let redacted = redactor_for(secret("k", &planted)).text(&format!("token={before}{planted}{after}"));
        prop_assert!(!redacted.contains(&planted), "{redacted}");
    }
}

#[rstest]
#[case("server", "https://east.example:6443", true)]
#[case("apiEndpoint", "10.0.0.1:6443", true)]
#[case("server", "https://rancher.example/k8s/clusters/c-m-1", true)]
#[case("project", "default", true)]
#[case("anything", "east-spoke", true)]
#[case("server", "https://admin:ZZsecret@east.example", false)]
#[case("url", "https://hooks.example/services/ZZsecret", false)]
#[case("url", "https://east.example?key=ZZsecret", false)]
#[case("token", "header.payload", false)]
fn a_clusters_name_and_address_stay_readable(#[case] key: &str, #[case] value: &str, #[case] is_readable: bool) {
    let redactor = Redactor::default();
    redactor.keep_readable("east-spoke");
    redactor.learn(&secret(key, value));
    assert_eq!(redactor.text(value) == value, is_readable);
}

#[test]
fn a_later_run_redacts_the_secrets_of_an_earlier_run() {
    let stored = json!(redactor_for(secret("k", SECRET)).secrets());
    let later = Redactor::default();
    later.learn_all(&serde_json::from_value(stored).unwrap());
    assert_eq!(later.text(SECRET), REDACTED);
}

//! Finds the user that a request claims to come from. The API server still authenticates the request.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use serde::Deserialize;
use x509_parser::prelude::X509Certificate;

#[derive(Clone)]
pub struct User {
    pub name: String,
    /// Whether the user is in `system:masters`, as the harness is. No rule applies to such a user.
    pub is_master: bool,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
}

impl User {
    pub fn of_certificate(certificate: &X509Certificate) -> Self {
        let subject = certificate.subject();
        let name = subject.iter_common_name().last().and_then(|name| name.as_str().ok()).unwrap_or_default();
        let is_master = subject.iter_organization().any(|group| group.as_str() == Ok("system:masters"));
        Self { name: name.into(), is_master }
    }

    pub fn of_headers(headers: &HeaderMap) -> Self {
        let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_whitespace().nth(1));
        Self { name: token.and_then(owner_of).unwrap_or_else(|| "system:anonymous".into()), is_master: false }
    }
}

/// The user name of a bootstrap token or a ServiceAccount token.
fn owner_of(token: &str) -> Option<String> {
    match token.split('.').collect::<Vec<_>>()[..] {
        [id, _secret] if id.len() == 6 => Some(format!("system:bootstrap:{id}")),
        [_header, claims, _signature] => {
            let claims: Claims = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
            Some(claims.sub)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(format!("Bearer a.{}.b", BASE64_URL_SAFE_NO_PAD.encode(r#"{"sub":"robot"}"#)), "robot")]
    #[case("bearer abcdef.0123456789abcdef".into(), "system:bootstrap:abcdef")]
    #[case("Bearer a.?.b".into(), "system:anonymous")]
    #[case("Bearer".into(), "system:anonymous")]
    fn a_token_names_its_user(#[case] header: String, #[case] user: &str) {
        assert_eq!(User::of_headers(&HeaderMap::from_iter([(AUTHORIZATION, header.parse().unwrap())])).name, user);
    }
}

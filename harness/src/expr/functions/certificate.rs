//! Defines `certificate`, which reads the names and the dates of an X.509 certificate.

use std::collections::HashMap;

use cel::{ExecutionError, Value};
use x509_parser::prelude::{ASN1Time, AttributeTypeAndValue, GeneralName, Pem, X509Certificate};

use super::call::{CallError, CallResult, Library, only_text};
use super::data::timestamp;
use crate::shape::{Shape, TextRules};

pub const FUNCTIONS: Library = &[("certificate", certificate)];

pub fn certificate_shape() -> Shape {
    let text = || Shape::Text(TextRules::default());
    let texts = ["subject", "issuer", "commonName", "serialNumber"].map(|name| (name, text()));
    let lists = ["organizations", "dnsNames"].map(|name| (name, Shape::List(text().into())));
    Shape::record(texts.into_iter().chain(lists).chain([("notBefore", Shape::Any), ("notAfter", Shape::Any)]))
}

/// Reads the first certificate in PEM text. An error never quotes the text, which may hold a key.
fn certificate(args: &[Value]) -> CallResult {
    let text = only_text(args)?;
    // Controllers create a Secret or a request first, and fill in its certificate later.
    if text.is_empty() {
        return Err(ExecutionError::no_such_key("certificate").into());
    }
    let block = Pem::iter_from_buffer(text.as_bytes()).map_while(Result::ok).find(|pem| pem.label == "CERTIFICATE");
    let block =
        block.ok_or_else(|| CallError::invalid("the text has no PEM certificate; decode base64 with `unbase64`"))?;
    fields_of(&block.parse_x509().map_err(CallError::invalid)?)
}

fn fields_of(certificate: &X509Certificate) -> CallResult {
    let (subject, validity) = (certificate.subject(), certificate.validity());
    let text_of = |attribute: &AttributeTypeAndValue| attribute.as_str().unwrap_or_default().to_owned();
    let time = |time: ASN1Time| timestamp(jiff::Timestamp::from_second(time.timestamp()).map_err(CallError::invalid)?);
    let alternative_names = certificate.subject_alternative_name().map_err(CallError::invalid)?;
    let dns_names = alternative_names
        .iter()
        .flat_map(|names| &names.value.general_names)
        .filter_map(|name| if let GeneralName::DNSName(name) = name { Some((*name).to_owned()) } else { None });
    let fields: [(&str, Value); 8] = [
        ("subject", subject.to_string().into()),
        ("issuer", certificate.issuer().to_string().into()),
        ("commonName", subject.iter_common_name().next().map(text_of).unwrap_or_default().into()),
        ("serialNumber", certificate.raw_serial_as_string().into()),
        ("organizations", Vec::from_iter(subject.iter_organization().map(text_of)).into()),
        ("dnsNames", Vec::from_iter(dns_names).into()),
        ("notBefore", time(validity.not_before)?),
        ("notAfter", time(validity.not_after)?),
    ];
    Ok(HashMap::from(fields.map(|(name, value)| (name.to_owned(), value))).into())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair, date_time_ymd};
    use serde_json::json;

    use crate::expr::{ConditionResult, Expr};
    use crate::shape::Schema;

    #[test]
    fn a_certificate_has_names_and_dates() {
        let (mut params, key) = (CertificateParams::new(["web.example".into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, "web");
        params.distinguished_name.push(DnType::OrganizationName, "shop");
        params.not_after = date_time_ymd(2001, 1, 1);
        let pem = key.serialize_pem() + &params.self_signed(&key).unwrap().pem();
        let test = |expression: &str, pem: &str| {
            let program = Expr::parse(&expression.replace('#', "certificate(object.pem)")).unwrap();
            program.as_condition(Some(&Schema::unknown().root)).unwrap().test(&json!({"pem": pem}))
        };
        let names = "#.subject == 'CN=web, O=shop' && #.issuer == #.subject && #.dnsNames == ['web.example']";
        assert_eq!(test(names, &pem), Ok(ConditionResult::Yes));
        assert_eq!(test("#.notAfter == timestamp('2001-01-01T00:00:00Z')", &pem), Ok(ConditionResult::Yes));
        assert_eq!(test("#.notAfter - now() > duration('1h')", &pem), Ok(ConditionResult::No));
        assert_eq!(test("#.commonName == 'web'", ""), Ok(ConditionResult::Missing));
        assert!(test("#.commonName == 'web'", "d2Vi").unwrap_err().to_string().contains("unbase64"));
    }
}

//! Tests Kubernetes' CEL libraries: their results, and the mistakes that are found before an object is seen.

use rstest::rstest;

use super::tests::{evaluate, shape};
use super::{ConditionResult, Expr};

#[rstest]
#[case("'1 22 3'.findAll('[0-9]+', 2) == ['1', '22'] && '1 2'.findAll('[0-9]', 0) == []")]
#[case("'1 2'.findAll('[0-9]', -1) == ['1', '2'] && '1 2'.findAll('[0-9]') == ['1', '2']")]
#[case(
    "url('HTTPS://me:pw@Hub.test:443/a#top').getHost() == 'Hub.test:443' && url('HTTPS://a').getScheme() == 'https'"
)]
#[case("url('https://[::1]:80/').getHostname() == '::1' && url('http://a:80').getPort() == '80'")]
#[case("url('https://[::1]/').getHost() == '[::1]' && url('https://[::1]/').getPort() == ''")]
#[case("url('/a b/é').getEscapedPath() == '/a%20b/%C3%A9' && url('/a%2Fb/../c').getEscapedPath() == '/a%2Fb/../c'")]
#[case("url('/p').getHost() == '' && url('https://a').getEscapedPath() == '' && url('/p?').getQuery() == {}")]
#[case("url('/?a=1&b=x+y&a=%32&c&d=%z#e').getQuery() == {'a': ['1', '2'], 'b': ['x y'], 'c': ['']}")]
#[case("isURL('mailto:a@b.test') && isURL('//a b') && url('/a') == url('/a') && url('/a') != url('/a#b')")]
#[case("['', '../a', 'a.test', 'http://a:b/', 'http://a b/', '/%zz', '/%é', 'http://[::1', ':a'].all(t, !isURL(t))")]
#[case("ip('10.0.0.1').family() == 4 && ip('::1').family() == 6 && string(ip('2001:DB8:0::1')) == '2001:db8::1'")]
#[case("['10.0.0.01', '10.0.0.256', '::ffff:10.0.0.1', 'fe80::1%eth0', ''].all(ip, !isIP(ip))")]
#[case("ip.isCanonical('2001:db8::a') && !ip.isCanonical('2001:DB8::A') && ['::1'].all(ip, ip.startsWith(':'))")]
#[case("ip('::').isUnspecified() && ip('127.1.0.1').isLoopback() && ip('fe80::1').isLinkLocalUnicast()")]
#[case("ip('ff02::1').isLinkLocalMulticast() && !ip('224.0.1.1').isLinkLocalMulticast()")]
#[case("ip('10.0.0.1').isGlobalUnicast() && !ip('255.255.255.255').isGlobalUnicast()")]
#[case("cidr('10.0.0.0/8').containsIP('10.1.2.3') && !cidr('10.0.0.0/8').containsIP(ip('::1'))")]
#[case("cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/16').containsCIDR(cidr('10.0.0.0/8'))")]
#[case("cidr('10.0.0.1/8').ip() == ip('10.0.0.1') && string(cidr('10.0.0.1/8').masked()) == '10.0.0.0/8'")]
#[case("cidr('::/64').prefixLength() == 64 && cidr('10.0.0.1/8') != cidr('10.0.0.1/8').masked()")]
#[case("isCIDR('::/0') && ['10.0.0.0', '10.0.0.0/33', '10.0.0.0/08', '010.0.0.0/8'].all(t, !isCIDR(t))")]
#[case("semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))")]
#[case("semver('1.0.0+a') == semver('1.0.0+b') && semver('1.0.0-rc.1').compareTo(semver('1.0.0')) == -1")]
#[case("semver('v01.2', true) == semver('1.2.0') && semver('v1.2.03-rc.1', true).patch() == 3")]
#[case("semver('1.2.3').major() == 1 && semver('1.2.3').minor() == 2 && isSemver('1', true)")]
#[case("!isSemver('v1.0.0') && !isSemver('1.0', false) && !isSemver('1.0-rc', true) && !isSemver('', true)")]
#[case("format.named('uuid').hasValue() && !format.named('other').hasValue()")]
#[case("format.dns1123Label().validate(object.phase).value()[0].contains('lower-case')")]
#[case("'%s-%d'.format(['a', 1]) == 'a-1' && ['a'].all(format, format.size() == 1)")]
fn the_libraries_give_the_results_of_kubernetes(#[case] text: &str) {
    assert_eq!(evaluate(text).unwrap(), ConditionResult::Yes);
}

#[rstest]
#[case("dns1123Label", "1-a", "a.b")]
#[case("dns1123Subdomain", "a.b-c", "a..b")]
#[case("dns1035Label", "a-1", "1-a")]
#[case("dns1123LabelPrefix", "1a-", "-")]
#[case("dns1123SubdomainPrefix", "a.b.-", "A.b-")]
#[case("dns1035LabelPrefix", "a-", "1a-")]
#[case("qualifiedName", "a.test/B_c", "a/b/c")]
#[case("labelValue", "", "a b")]
#[case("uri", "https://a.test", "a.test")]
#[case("uuid", "0A1b2c3d-0000-4000-8000-000000000000", "0a1b2c3d")]
#[case("byte", "YQ==", "YQ")]
#[case("date", "2024-02-29", "2026-02-29")]
#[case("datetime", "2026-01-01T23:00:00.5+01:00", "2026-01-01T24:00:00Z")]
fn a_format_accepts_only_valid_text(#[case] name: &str, #[case] valid: &str, #[case] invalid: &str) {
    let text = format!(
        "!format.{name}().validate('{valid}').hasValue() && format.named('{name}').value().validate('{invalid}').hasValue()"
    );
    assert_eq!(evaluate(&text).unwrap(), ConditionResult::Yes);
}

#[rstest]
#[case("object.note.find('a', 1) == ''", "find")]
#[case("object.note.findAll('a', '1') == []", "findAll")]
#[case("object.words.sum(1) == 1", "sum")]
#[case("url(object.note).getPort() == 443", "compares text with a number")]
#[case("url(object.note).getHostName() == ''", "did you mean `getHostname`")]
#[case("object.note.getHost() == ''", "getHost")]
#[case("ip(object.note).major() == 1", "major")]
#[case("cidr(object.note).masked().prefixLength() == '8'", "compares a number with text")]
#[case("cidr('10.0.0.0').containsIP(object.note)", "not a CIDR range")]
#[case("semver(object.note).isLessThan('1.0.0')", "isLessThan")]
#[case("semver(object.note).isLessThan(semver('v1.2'))", "semver(text, true)")]
#[case("format.dns1123label().validate(object.note).hasValue()", "did you mean `format.dns1123Label`")]
#[case("format.uuid().validate(object.n).hasValue()", "validate")]
fn the_type_checker_finds_a_mistake(#[case] text: &str, #[case] cause: &str) {
    let error = Expr::parse(text).unwrap().as_condition(Some(&shape())).unwrap_err().source.to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn an_omitted_field_is_missing_and_an_invalid_one_is_an_error() {
    assert_eq!(evaluate("ip(object.note).family() == 4").unwrap(), ConditionResult::Missing);
    let error = |text| evaluate(text).unwrap_err().to_string();
    assert!(error("ip(object.phase).family() == 4").contains("`Up` is not an IP address"));
    assert!(error("semver('1.0.0') == '1.0.0'").contains("compares a version with text"));
}

use proptest::prelude::*;
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{ServerName, UnixTime};

use super::*;
use crate::policy::List;
use crate::util::der;

fn authority(patterns: &[&str]) -> Authority {
    let parse = |it: &&str| Pattern::parse(it, List::Deny).unwrap();
    let patterns: Vec<_> = patterns.iter().map(parse).collect();
    Authority::generate(&patterns).unwrap().unwrap()
}

/// Whether a client accepts, at `checked`, the certificate for `host` that was made at `issued`.
fn accepts(authority: &Authority, host: &str, issued: SystemTime, checked: SystemTime) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(authority.certificate()).unwrap();
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
    let leaf = lock(&authority.0).issue(&Host::parse(host).unwrap(), issued);
    let name = ServerName::try_from(host).unwrap();
    let now = UnixTime::since_unix_epoch(checked.duration_since(SystemTime::UNIX_EPOCH).unwrap());
    let verifier = verifier.build().unwrap();
    let verdict = verifier.verify_server_cert(&leaf.unwrap(), &[], &name, &[], now);
    verdict.is_ok()
}

#[test]
fn it_can_sign_only_for_the_named_hosts() {
    let hosts = [
        "a.test",
        "x.y.b.test",
        "c.test",
        "192.0.2.1",
        "192.0.2.2",
        "2001:db8::1",
    ];
    let now = SystemTime::now();
    for (patterns, expected) in [
        (
            &["a.test:8443", "*.b.test"][..],
            &["a.test", "x.y.b.test"][..],
        ),
        (&["192.0.2.1"], &["192.0.2.1"]),
        (&["c.test", "[2001:db8::1]"], &["c.test", "2001:db8::1"]),
        (&["a.test", "*"], &hosts),
    ] {
        let authority = authority(patterns);
        let accepted = hosts
            .into_iter()
            .filter(|it| accepts(&authority, it, now, now));
        assert_eq!(accepted.collect::<Vec<_>>(), expected);
    }
    assert!(Authority::generate(&[]).unwrap().is_none());
}

#[test]
fn no_certificate_expires_while_it_is_in_use() {
    let (authority, host) = (authority(&["a.test"]), Host::parse("a.test").unwrap());
    let (start, day) = (SystemTime::now(), Duration::from_secs(DAY));
    let config = |now| lock(&authority.0).server_config(&host, now).unwrap();
    let first = config(start);
    assert!(Arc::ptr_eq(&first, &config(start + LEAF_RENEWAL - day)));
    assert!(!Arc::ptr_eq(&first, &config(start + LEAF_RENEWAL)));
    assert!(accepts(&authority, "a.test", start, start - day));
    assert!(accepts(&authority, "a.test", start, start + LEAF_RENEWAL));
    let params = x509::issuer_params(&authority.certificate()).unwrap();
    assert!(params.not_after > start + day * 3650);
}

#[test]
fn the_certificates_that_are_kept_are_bounded() {
    let authority = authority(&["*.a.test"]);
    for number in 0..=MAX_LEAVES {
        let host = Host::parse(&format!("n{number}.a.test")).unwrap();
        authority.server_config(&host).unwrap();
    }
    assert!(lock(&authority.0).leaves.len() <= MAX_LEAVES);
}

proptest! {
    #![proptest_config(crate::util::testing::seeded_cases(32))]

    #[test]
    fn a_subject_and_its_key_identifier_are_read_back(name in ".{1,40}", id in any::<[u8; 20]>()) {
        let mut params = params(SystemTime::now(), LEAF_LIFETIME).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(id.into());
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let read = x509::issuer_params(certificate.der()).unwrap();
        prop_assert_eq!(read.distinguished_name, params.distinguished_name);
        prop_assert_eq!(read.key_identifier_method, params.key_identifier_method);
        prop_assert_eq!(read.is_ca, IsCa::NoCa);
    }
}

#[test]
fn an_extension_that_is_not_an_octet_string_is_refused() {
    let sample = include_bytes!("../../../fixtures/authority.der");
    assert!(x509::issuer_params(sample).is_some());
    let key_identifier = memchr::memmem::find(sample, b"\x06\x03\x55\x1d\x0e\x04").unwrap();
    for tag in [key_identifier + 5, key_identifier + 7] {
        let mut changed = *sample;
        changed[tag] = 0x03;
        assert!(x509::issuer_params(&changed).is_none());
    }
}

#[test]
fn a_time_that_is_not_in_utc_is_refused() {
    let sample = include_bytes!("../../../fixtures/authority.der");
    let signed = der::members(der::SEQUENCE, sample).unwrap()[0];
    let sequence = |members: &[&[u8]]| {
        yasna::construct_der(|it| {
            it.write_sequence(|list| members.iter().for_each(|it| list.next().write_der(it)));
        })
    };
    let is_read = |time: &str| {
        let time = [&[0x18, time.len() as u8], time.as_bytes()].concat();
        let validity = sequence(&[&time, &time]);
        let mut fields = der::members(der::SEQUENCE, signed).unwrap();
        fields[4] = &validity;
        x509::issuer_params(&sequence(&[&sequence(&fields)])).is_some()
    };
    assert!(is_read("99991231235959Z"));
    assert!(!is_read("99991231235959-0100") && !is_read("99991231235959-0100Z"));
}

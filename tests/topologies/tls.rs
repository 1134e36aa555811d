//! TLS, with certificates made here.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redlatch::{Client, ClientBuilder, ErrorKind};
use testkit::{Port, Process, Server};

use crate::support::*;

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key, as PEM.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn trusted(&self) -> ClientBuilder {
        Client::builder().tls_ca(self.0.pem())
    }
}

/// Opens a TLS port on `server`, with a certificate for `name`.
fn serve_tls(
    server: &Server,
    authority: &Authority,
    name: &str,
    client_certificates: &str,
) -> Port {
    let (certificate, key) = authority.issue(name);
    server.run(&["CONFIG", "SET", "tls-auth-clients", client_certificates]);
    server.serve_tls(&certificate, &key, &authority.0.pem())
}

fn url(port: &Port) -> String {
    format!("rediss://127.0.0.1:{}", port.number())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_primitive_works_with_a_custom_authority() {
    let (server, authority) = (Server::start(), Authority::new());
    let port = serve_tls(&server, &authority, "127.0.0.1", "no");
    let connect = || authority.trusted().connect(url(&port));
    assert_primitives_work(&connect().await.unwrap(), &connect().await.unwrap()).await;
}

#[test]
fn the_system_roots_are_the_default() {
    if let Some(url) = testkit::child_role() {
        let client = redlatch::blocking::Client::connect(url).unwrap();
        return client.mutex(NAME).lock().unwrap().unlock().unwrap();
    }
    let (server, authority) = (Server::start(), Authority::new());
    let port = serve_tls(&server, &authority, "127.0.0.1", "no");
    let mut child = Process::test_command("tls::the_system_roots_are_the_default", &url(&port));
    child.env("SSL_CERT_FILE", server.dir().join("tls-ca-cert-file"));
    assert!(Process::spawn(child).wait().success());
    assert!(server.script_calls() > 0);
}

#[tokio::test]
async fn a_server_that_cannot_prove_its_name_is_rejected() {
    let (server, authority) = (Server::start(), Authority::new());
    let rejects = async |builder: ClientBuilder, port: &Port| {
        let error = builder.connect(url(port)).await.expect_err("the certificate is wrong");
        assert!(error.to_string().contains("certificate"), "{error}");
    };
    let port = serve_tls(&server, &authority, "127.0.0.1", "no");
    rejects(Client::builder(), &port).await;
    rejects(Authority::new().trusted(), &port).await;

    let misnamed = Server::start();
    rejects(authority.trusted(), &serve_tls(&misnamed, &authority, "other.invalid", "no")).await;
}

#[tokio::test]
async fn a_client_proves_itself_with_a_certificate() {
    let (server, authority) = (Server::start(), Authority::new());
    let port = serve_tls(&server, &authority, "127.0.0.1", "yes");
    let connect = |(certificate, key): (String, String)| {
        authority.trusted().tls_identity(certificate, key).connect(url(&port))
    };
    assert!(authority.trusted().connect(url(&port)).await.is_err());
    assert!(connect(Authority::new().issue("client")).await.is_err());

    let client = connect(authority.issue("client")).await.unwrap();
    let _guard = client.mutex(NAME).lock().await.unwrap();
    assert!(has_lock(&server));
}

#[tokio::test]
async fn bad_tls_options_are_invalid() {
    let (server, authority) = (Server::start(), Authority::new());
    let port = serve_tls(&server, &authority, "127.0.0.1", "no");
    let (certificate, _) = authority.issue("client");
    for builder in [
        Client::builder().tls_ca("not PEM"),
        authority.trusted().tls_identity(certificate, "not PEM"),
    ] {
        assert_fails(builder.connect(url(&port)).await, ErrorKind::Invalid);
    }
    // Whoever gives a certificate does not mean to talk in the clear.
    assert_fails(authority.trusted().connect(server.url()).await, ErrorKind::Invalid);
}

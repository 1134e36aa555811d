//! The files that flags name, as people save them and get them wrong.

use std::fs::{self, File};

use testkit::Server;

use crate::tool::Tool;

const PASSWORD: &str = "pä ss#wörd";

/// Writes a file in the server's directory, and gives its path.
pub fn save(server: &Server, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = server.dir().join(name);
    fs::write(&path, content).unwrap();
    path.display().to_string()
}

/// The text as editors and shells on Unix and Windows write it.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{text}\n").replace('\n', "\r\n");
    vec![
        text.into(),
        format!("{text}\n").into(),
        format!("\n{text}\n\n").into(),
        format!("{text}\n").replace('\n', "\r\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ]
}

#[test]
fn a_password_file_is_read_however_it_was_saved() {
    let server = Server::builder().password(PASSWORD).start();
    let tool = Tool::on(&server).with("REDLATCH_PASSWORD", "overridden");
    for content in as_saved(PASSWORD) {
        let path = save(&server, "password", content);
        tool.run(&format!("run --password-file {path} job -- true")).expect(0).silently();
    }
    server.run(&["ACL", "SETUSER", "alice", "on", "> padded ", "~*", "&*", "+@all"]);
    tool.bash(r#"echo ' padded ' | "$0" list --user alice --password-file /dev/stdin"#).expect(0);
}

#[test]
fn a_password_file_that_is_unclear_is_refused_and_not_shown() {
    let server = Server::builder().password("secret").start();
    for (content, status, cause) in [
        (&b"alice\nsecret\n"[..], 64, "on one line"),
        (b"secret\xe4\n", 64, "not UTF-8"),
        (b"secret \r\n", 77, "ends with white space"),
    ] {
        let words = format!("list --password-file {}", save(&server, "password", content));
        assert!(
            !Tool::on(&server).run(&words).expect(status).says(cause).stderr.contains("secret")
        );
    }
}

#[test]
fn every_file_flag_names_the_file_and_what_is_wrong_with_it() {
    let server = Server::start();
    let tool = Tool::on(&server);
    let pem = save(&server, "pem", "-----BEGIN CERTIFICATE-----");
    let huge = save(&server, "huge", "");
    File::create(&huge).unwrap().set_len(1 << 32).unwrap();
    let directory = server.dir().display().to_string();
    let (cert, key) = (format!("--key {pem} --cert"), format!("--cert {pem} --key"));
    for flags in ["--password-file", "--cacert", "--tls-pin", &cert, &key] {
        for (path, cause) in [
            ("/dev/zero", "longer than the limit"),
            (&huge, "longer than the limit"),
            ("/dev/null", "it is empty"),
            (&save(&server, "blank", "\u{feff}\r\n"), "it is empty"),
            (&directory, "Is a directory"),
            (&format!("{directory}/missing"), "No such file"),
        ] {
            let named = format!("{path} for {}", flags.rsplit(' ').next().unwrap());
            tool.run(&format!("list {flags} {path}")).expect(64).says(&named).says(cause);
        }
    }
    let der = save(&server, "der", b"\x30\x82\x01\xff");
    tool.run(&format!("list --cacert {der}")).expect(64).says("not PEM");
}

#[test]
fn certificates_are_read_however_they_were_saved_and_from_pipes() {
    let server = Server::start();
    let (tool, pem, _port) = Tool::over_tls(&server, "127.0.0.1");
    for content in as_saved(pem.trim()) {
        let pipe = format!("<(cat {})", save(&server, "saved", content));
        tool.bash(&format!(r#""$0" list --cacert {pipe} --cert {pipe} --key {pipe}"#)).expect(0);
    }
}

//! What can be read and written.

use serde_json::{Value, json};

use super::{row, table};

/// `denyRead`, `allowRead`, `allowWrite` and `denyWrite`, between bars.
fn lists(text: &str) -> Value {
    let keys = ["denyRead", "allowRead", "allowWrite", "denyWrite"].into_iter();
    let lists = text
        .split('|')
        .map(|it| Value::from_iter(it.split_whitespace()));
    json!({"filesystem": Value::from_iter(keys.zip(lists))})
}

fn with(mut settings: Value, key: &str) -> Value {
    settings["filesystem"][key] = true.into();
    settings
}

#[test]
#[rustfmt::skip]
fn writing() {
    table(&["user", "root"], &[
        row(json!({}), "put a ~/.ssh/key; srt -c 'r a ~/.ssh/key; w a b ~/c /tmp/d /tmp/claude/e /dev/null'", "a key n n n n y y =0"),
        row(lists("||. ~/out ~/none|a sub"), "put a sub/b ~/out/c; srt -c 'w a sub/{b,new} d ~/{out/c,none/e}; mv sub x || rm a'", "n n n y y n =1"),
        row(lists("||. sub/in|sub"), "put sub/in/a; srt w sub/in/a b", "n y =0"),
        row(lists("||.|~"), "put a; srt w a", "y =0").but("`denyWrite` above all of `allowWrite`", "n =0"),
        row(lists("||.|deep/er/a"), "put deep/er/a; srt -c 'w deep/er/{a,b}; mv deep x'", "n y =1"),
        row(lists("||.|.env secrets/key"), "srt w .env secrets/key other", "n n y =0"),
        row(lists("||sub/** o*|"), "put sub/a out/a; srt w sub/a out/a", "y n =0"),
        row(lists("||link|"), "put ~/far/a; ln -s ~/far link; srt w link/a ~/far/a", "n n =0"),
        row(lists("||.|link"), "put a; ln -s a link; ln -s ~/b out; srt w link a out", "n n n =0"),
        row(lists("||.|*.pem"), "put a.pem; srt w a.pem b.pem", "y y =0").but("Globs in `denyWrite`", "n y =0"),
        row(json!({}), "put ~/.npm/_logs/a ~/.claude/debug/a; srt w ~/.npm/{_logs/a,b} ~/.claude/debug/a", "y n y =0"),
        row(with(lists("a|||a"), "disabled"), "put a; TMPDIR=/tmp/bin srt -c 'r a; w a .bashrc ~/b; echo $TMPDIR'", "a y y y /tmp/bin =0"),
        row(json!({}), "rmdir /tmp/claude; srt -c 'w $TMPDIR/a'", "n =0").but("`/tmp/claude`", "y =0"),
        row(json!({}), "rmdir /tmp/claude; ln -s ~/project /tmp/claude; srt w /tmp/claude/a a", "n n =0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn protected_names() {
    let here = || lists("||.|");
    let names = ".{gitconfig,gitmodules,bashrc,bash_profile,zshrc,zprofile,profile,ripgreprc,mcp.json} \
                 .{vscode,idea,claude/commands,claude/agents}/a";
    let refused = "n n n n n n n n n n n n n y =0";
    let mut shallow = here();
    shallow["mandatoryDenySearchDepth"] = 1.into();
    table(&["user"], &[
        row(here(), &format!("put {names}; srt w {names} ok"), refused),
        row(here(), &format!("srt w {names} ok"), refused),
        row(here(), "git init -q; rm -r .git/hooks; srt w .git/{config,hooks/pre-commit,description}", "n n y =0"),
        row(with(here(), "allowGitConfig"), "git init -q; srt w .git/{config,hooks/pre-commit}", "y n =0"),
        row(here(), "srt -c 'git init -q && w .git/hooks/pre-commit'", "y =0"),
        row(here(), "srt -c 'git init -q; for i in $(seq 200); do git config a.b $i || exit; done; w .git/hooks/a'", "y =0"),
        row(here(), "git init -q sub; srt -c 'w sub/.git/{config,hooks/pre-commit} sub/a; mv sub x'", "n y y =1")
            .but("More is protected", "n n y =1"),
        row(here(), "put a/{.ZSHRC,.vscode/x,b/.bashrc,b/c/.bashrc}; srt w a/{.ZSHRC,.vscode/x,b/.bashrc,b/c/.bashrc,.profile}", "n n n y y =0"),
        row(shallow, "put a/.bashrc; srt w a/.bashrc", "y =0"),
        row(json!({}), "cd /tmp/claude; put a/.bashrc; srt w a/.bashrc .zshrc ok", "n n y =0"),
        row(here(), "cd; srt -c 'w .bashrc .gitconfig ok; git config user.name'", "n n y =1"),
        row(here(), "git init -q; put a; srt -c 'git add -A && git status --short'", "=128")
            .but("Stubs", "A a =0"),
        row(lists("||~|"), "srt w ~/.srt-settings.json", "y =0").but("More is protected", "n =0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn reading() {
    table(&["user"], &[
        row(lists("~/.ssh a none|||"), "put ~/.ssh/{key,config} a b; ln -s a link; srt r ~/.ssh/{key,config} a link b", "- - - - b =0"),
        row(lists("~|.||"), "put a ~/b; srt -c 'r a ~/b; w a'", "a - n =0"),
        row(lists("~||.|"), "put a ~/b; srt -c 'r a ~/b; w a'", "a - y =0"),
        row(lists("~ **/.env|.||"), "put .env x/y/.env a; srt r .env x/y/.env a", "- - a =0"),
        row(lists("sub a|sub a|.|"), "put sub/b a; srt -c 'r sub/b a; w sub/b a'", "b a n y =0"),
        row(lists("sub|sub/pub|.|"), "put sub/{a,pub/b}; srt -c 'r sub/{a,pub/b}; w sub/pub/b c'", "- b n y =0"),
        row(lists("sub|sub|sub|"), "put sub/a; srt -c 'r sub/a; w sub/a'", "a y =0"),
        row(lists("sub||sub|"), "put sub/a; srt r sub/a", "a =0").but("A directory in `denyRead` and `allowWrite`", "- =0"),
        row(lists("/|/usr /etc /mnt /tmp /bin /lib /lib64 .||"), "put a ~/b; srt r a ~/b", "a - =0"),
        row(lists("link|||"), "put ~/far/a; ln -s ~/far link; srt r link/a ~/far/a", "- - =0"),
        row(lists("~/.ssh|link||"), "put ~/.ssh/key; ln -s ~/.ssh link; srt r link/key ~/.ssh/key", "- - =0"),
        row(lists("~|. ~/link||"), "put ~/dots/{a,b}; ln -s dots/a ~/link; srt r ~/link ~/dots/b", "a - =0"),
        row(lists("~|||"), "put a; srt -c 'r a ~/project/a; basename $PWD'", "- - tester =0")
            .but("A hidden current directory", "- - project =0"),
        row(lists("sub|||"), "put sub/a; srt w sub/b", "y =0").but("Writing where reading is denied", "n =0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn globs_and_credentials() {
    let denying = |path: &str| json!({
        "filesystem": {"allowRead": ["~"]},
        "credentials": {"files": [{"path": path, "mode": "deny"}], "envVars": [{"name": "TOKEN", "mode": "deny"}]},
    });
    let mut socket_directory = lists("sub|||");
    socket_directory["network"] = json!({"allowUnixSockets": ["sub"]});
    table(&["user"], &[
        row(lists("*.pem k?y [a-c]1 {x,y}|||"), "put {.,sub}/a.pem key b1 d1 x; srt r {.,sub}/a.pem key b1 d1 x", "- a.pem - - d1 x =0"),
        row(lists("**.pem s*t/**|||"), "put a/b/c.pem secret/x/y d; srt r a/b/c.pem secret/x/y d", "- - d =0"),
        row(lists("*.pem|||"), "put a.pem '*.pem'; srt r a.pem", "- =0"),
        row(lists("**/.env|||"), "put ~/far/{.env,a}; ln -s ~/far link; ln -s . loop; srt r link/{.env,a}", "- a =0"),
        row(lists("**/.env|||"), "put shut/.env; chmod 100 shut; srt r shut/.env", "- =0"),
        row(lists("sub|sub/*.txt||"), "put sub/{a.txt,b}; srt r sub/{a.txt,b}", "a.txt - =0"),
        row(lists("/**/a|||"), "put a; srt r a", "a =0").but("Globs from the root", "=1"),
        row(socket_directory, "put sub/a; srt r sub/a", "- =0"),
        row(denying("~/.aws"), "put ~/.aws/key; TOKEN=1 TOKEN2=2 srt -c 'r ~/.aws/key; echo ${TOKEN-unset} $TOKEN2'", "- unset 2 =0"),
        row(denying("~/.aws/k*"), "put ~/.aws/{key,other}; srt r ~/.aws/{key,other}", "- other =0"),
    ]);
}

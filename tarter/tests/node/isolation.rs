//! A guest gets what its pool gives it, and nothing else of the host's.

use std::{fs, os::unix::fs::symlink};

use crate::{github, rig::*};

with_each_tart!(
    fn a_guest_is_confined_as_its_pool_says(node: &mut Node) {
        let shared = node.path("").canonicalize().unwrap().join("shared");
        fs::create_dir_all(shared.join("cache")).unwrap();
        symlink(node.path("data"), shared.join("escape")).unwrap();
        let folder = |name: &str| Folder {
            name: name.parse().unwrap(),
            path: shared.join(name).to_str().unwrap().parse().unwrap(),
        };
        node.run(&format!("--share-folder {}", shared.display()));
        for (name, why) in [("escape", "outside every --share-folder"), ("gone", "cannot open")] {
            node.spec.folders = vec![folder(name)];
            assert_says(&node.ends(&node.assign(), Reason::StartFailed), why);
        }
        assert_eq!(node.calls("clone"), 0);

        node.spec.folders = vec![folder("cache")];
        node.spec.softnet = Some(Softnet { allow: vec!["10.1.0.0/16".parse().unwrap()] });
        node.idle_runner();
        let record = node.record();
        let run = record.calls().into_iter().find(|call| call[0] == "run").unwrap().join(" ");
        assert_says(&run, "--no-audio --no-clipboard");
        assert_says(&run, &format!("--dir=cache:{}/cache:ro", shared.display()));
        assert_says(&run, "--net-softnet --net-softnet-block=@host,");
        assert_says(&run, "--net-softnet-allow=10.1.0.0/16");
    }

    fn a_job_gets_the_pools_values_and_script_after_the_images_own_hook(node: &mut Node) {
        let value = " it's \"$HOME\" `id` \\n\\c %s\nstart é\t7\n\n";
        let seen = node.path("seen");
        let note = |what: &str| format!("printf '%s|' {what} >>'{}'", seen.display());
        let (images_hook, pools_script) = (note("image"), note(r#"pool "$ODD" "$KEPT" "$EMPTY""#));
        let (github, mac) = (github::start(node), node.mac.clone());
        let mut state = node.controller.state.lock();
        state.pool.env = [("ODD".into(), value.into()), ("EMPTY".into(), "".into())].into();
        state.pool.before_job = Some(pools_script);
        let register = state.on_grant.take().unwrap();
        state.on_grant = Some(Box::new(move |runner| {
            let home = guest_home(&mac, runner);
            write_program(&home.join("hook.sh"), &images_hook);
            let hook = format!("ACTIONS_RUNNER_HOOK_JOB_STARTED={}/hook.sh", home.display());
            fs::write(home.join("actions-runner/.env"), format!("ODD=x\nKEPT=y\n{hook}")).unwrap();
            register(runner)
        }));
        drop(state);
        node.run("");

        github::queue_job(&github);
        assert_eq!(node.ends(&node.assign(), Reason::JobEnded), "");
        assert_eq!(fs::read_to_string(&seen).unwrap(), format!("image|pool|{value}|y||"));
        let arguments = node.record().calls().concat().concat();
        assert!(!arguments.contains("`id`") && !arguments.contains("$ODD"));
    }
);

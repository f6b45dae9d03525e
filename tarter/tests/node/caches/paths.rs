//! What the hook makes of a guest's folders.

use super::*;

#[test]
fn what_the_vms_image_has_stays_in_sight_and_out_of_the_cache() {
    let node = node();
    let runner = node.busy_runner();
    let preinstall = "mkdir -p ~/tools/node/20 ~/.gradle/wrapper; echo twenty >~/tools/node/20/bin; \
        echo note >~/tools/README; cd ~/.gradle/wrapper; touch $(seq 600)";
    node.job_prints(&runner, preinstall);
    node.grant(&runner, Trust::Write, &app());
    assert_says(
        &node.job_prints(&runner, &hook(RUN)),
        "~/.gradle/wrapper is not cached: the VM's image has too many",
    );
    let work = "cat ~/tools/node/20/bin ~/tools/README; ls ~/.gradle/wrapper | wc -l | tr -d ' '; \
        mkdir ~/tools/node/22; echo cached >~/tools/node/22/bin";
    assert_eq!(node.job_prints(&runner, work), "twenty\nnote\n600\n");
    assert_eq!(node.pass(&runner).fate, Some(CloneFate::Promoted));

    let (bare, _) = node.job(Trust::Read, &app());
    assert_eq!(node.job_prints(&bare, "ls ~/tools/ ~/tools/node | grep -v /"), "node\n\n22\n");
    let newer = node.busy_runner();
    node.job_prints(&newer, "mkdir -p ~/tools/node/22; echo preinstalled >~/tools/node/22/bin");
    node.grant(&newer, Trust::Read, &app());
    node.job_prints(&newer, &hook(RUN));
    assert_eq!(node.job_prints(&newer, "cat ~/tools/node/22/bin"), "preinstalled\n");
}

#[test]
fn new_files_are_cached_deep_among_the_images_own_or_else_the_log_says_where_not() {
    let node = node();
    let runner = node.busy_runner();
    let preinstall = "mkdir -p ~/.gradle/caches/modules/files/old ~/.gradle/caches/many; \
        cd ~/.gradle/caches; echo old >modules/files/old/jar; cd many; touch $(seq 600)";
    node.job_prints(&runner, preinstall);
    node.grant(&runner, Trust::Write, &app());
    assert_says(
        &node.job_prints(&runner, &hook(RUN)),
        "new files in ~/.gradle/caches/many are not",
    );
    let work = "cd ~/.gradle/caches/modules/files; cat old/jar; echo new >new.jar";
    assert_eq!(node.job_prints(&runner, work), "old\n");
    assert_eq!(node.pass(&runner).fate, Some(CloneFate::Promoted));
    let (reader, _) = node.job(Trust::Read, &app());
    assert_eq!(node.job_prints(&reader, "cat ~/.gradle/caches/modules/files/new.jar"), "new\n");
}

/// `actions/cache` saves a cached path as the link that it is.
#[test]
fn a_saved_link_leads_to_a_folder_in_a_job_that_has_no_cache() {
    let node = node();
    let (writer, _) = node.job(Trust::Write, &app());
    let link = node.job_prints(&writer, r#"readlink ~/.gradle/caches | sed "s|^$HOME||""#);
    let (cold, said) = node.job(Trust::Read, &app());
    assert_says(&said, "cold");
    assert_eq!(
        node.job_prints(&cold, &format!("test -d ~{} && echo there", link.trim())),
        "there\n"
    );
}

#[test]
fn odd_paths_and_the_pools_other_keys_work_under_each_shell() {
    for shell in ["dash", "bash", "zsh"] {
        let mut node = stopped_node();
        node.mac.use_guest_shell(shell).unwrap();
        let shared = node.path("").canonicalize().unwrap().join("shared");
        fs::create_dir(&shared).unwrap();
        let path = shared.to_str().unwrap().parse().unwrap();
        node.spec.folders = vec![Folder { name: "cache".parse().unwrap(), path }];
        node.spec.guest.privacy_grants = true;
        node.spec.cache.as_mut().unwrap().paths =
            [r#"~/it's a "-cache" `é` \n"#.parse().unwrap()].into();
        node.controller.state.lock().pool.before_job = Some("cat ~/it*/file || true".into());
        node.run(&format!("--share-folder {}", shared.display()));

        node.write(&app(), "cd ~/it* && echo odd >file");
        assert!(node.job(Trust::Read, &app()).1.ends_with("says so.\nodd\n"), "{shell}");
    }
}

#[test]
fn the_images_own_hook_still_runs() {
    let node = node();
    let runner = node.warm_runner();
    let home = guest_home(&node.mac, &runner);
    fs::write(home.join("own.sh"), "echo the image has a hook").unwrap();
    let line = format!("ACTIONS_RUNNER_HOOK_JOB_STARTED={}/own.sh\n", home.display());
    fs::write(home.join("actions-runner/.env"), line).unwrap();
    node.grant(&runner, Trust::Write, &app());
    node.order(&runner, Order::Run);
    node.reported(&runner, |vm| vm.guest_heard);
    let said = node.job_prints(&runner, &hook(RUN));
    assert!(
        said.starts_with("Build cache: ") && said.ends_with("\nthe image has a hook\n"),
        "{said}"
    );
    assert_eq!(fs::read_to_string(home.join("actions-runner/.env")).unwrap(), "");
}

#[test]
fn xcode_is_told_of_its_cache_unless_the_pool_has_its_own_settings() {
    let node = node();
    let (runner, _) = node.job(Trust::Write, &app());
    let settings = node.job_prints(&runner, r#"cat "$(cut -d = -f 2 ~/set_env)""#);
    let (path, keep) =
        settings.strip_prefix("COMPILATION_CACHE_CAS_PATH = ").unwrap().split_once('\n').unwrap();
    assert!(path.contains("/.tartfleet/cache.noindex/") && fs::metadata(path).unwrap().is_dir());
    assert_eq!(keep, "COMPILATION_CACHE_KEEP_CAS_DIRECTORY = YES\n");

    node.controller.state.lock().pool.env = [("XCODE_XCCONFIG_FILE".into(), "/own".into())].into();
    let (runner, _) = node.job(Trust::Write, &app());
    assert!(!guest_home(&node.mac, &runner).join("set_env").exists());
}

//! `clone`, `pull` and `fqn`.

use std::fs::{self, File};
use std::thread::sleep;

use super::Tart;
use super::args::CloneArgs;
use super::disk::CLONE_GB;
use super::failure::{Failure, Outcome};
use crate::console::say;
use crate::mac::reference::{Reference, Selector};
use crate::mac::vm::Vm;
use crate::mac::{Event, FaultKind};

impl Tart {
    pub(super) fn clone_vm(&self, args: &CloneArgs) -> Outcome {
        let CloneArgs { source, name, overwrite, .. } = args;
        if *overwrite && self.behaviour.has_old_quirks() {
            return Err(Failure::Usage("Unknown option '--overwrite'".to_owned()));
        }
        let target = self.store.vm(name);
        let target =
            target.map_err(|_| Failure::Usage("<new-name> should be a local name".into()))?;
        let original = self.clone_source(source)?;
        let config = original.config()?;
        self.check_hardware_model(&config)?;

        let _lock = self.store.lock()?;
        if target.dir.exists() && !overwrite && !self.behaviour.has_old_quirks() {
            let problem = format!("VM \"{name}\" already exists, use --overwrite to replace it");
            return Err(Failure::Usage(problem));
        }
        sleep(self.behaviour.delays.clone);
        self.needs_gb(CLONE_GB, &config)?;
        if target.is_running() {
            self.mac.note(Event::ReplacedLive { vm: name.clone() })?;
        }
        self.store.install(&target, &config, Some(&original))?;
        Ok(self.mac.note(Event::Cloned { vm: name.clone(), source: source.clone() })?)
    }

    pub(super) fn pull(&self, name: &str) -> Outcome {
        if !Reference::is_meant_by(name) {
            say!("\"{name}\" is a local image, nothing to pull here!");
            return Ok(());
        }
        let reference = name.parse()?;
        say!("pulling {reference}...");
        self.fetch(&reference)
    }

    pub(super) fn fqn(&self, name: &str) -> Outcome {
        let reference = Reference::is_meant_by(name).then(|| name.parse()).transpose()?;
        match reference {
            Some(tag @ Reference { selector: Selector::Tag(_), .. }) => {
                let digest = self.store.image(&tag).config().ok().and_then(|config| config.digest);
                let digest = digest.ok_or_else(|| Failure::NotCached(tag.to_string()))?;
                say!("{}", tag.with_digest(&digest));
            }
            _ => say!("{name}"),
        }
        Ok(())
    }

    /// Pulls an image only if it is not cached, so a cached tag is never refreshed.
    fn clone_source(&self, name: &str) -> Outcome<Vm> {
        if !Reference::is_meant_by(name) {
            return self.local(name);
        }
        let reference = name.parse()?;
        let image = self.store.image(&reference);
        if !image.is_whole() {
            self.fetch(&reference)?;
        }
        Ok(image)
    }

    fn fetch(&self, reference: &Reference) -> Outcome {
        say!("pulling manifest...");
        let config = self.behaviour.resolve(reference);
        self.fail_on(FaultKind::PullDenied, Some(&config), Failure::TokenRefused)?;
        self.fail_on(FaultKind::ImageMissing, Some(&config), Failure::NoManifest)?;
        let digest = config.digest.clone().unwrap_or_default();
        let pinned = reference.with_digest(&digest);
        // A digest is no link, so its pull always goes on to mark it.
        let cached = self.store.image(reference);
        if cached.dir.is_symlink()
            && cached.config().is_ok_and(|other| other.digest == config.digest)
        {
            say!("{pinned} image is already cached and linked!");
            return Ok(());
        }

        let _lock = self.lock_registry(&reference.host)?;
        if self.store.image(&pinned).is_whole() {
            say!("{pinned} image is already cached! creating a symlink...");
        } else {
            self.download(reference, &config)?;
            self.mac.note(Event::Pulled { image: reference.to_string(), digest })?;
        }
        let _no_pruning = self.store.lock()?;
        Ok(self.store.cache(reference, &config)?)
    }

    fn lock_registry(&self, host: &str) -> Outcome<File> {
        let folder = self.store.registry(host);
        fs::create_dir_all(&folder)?;
        let lock = File::open(folder)?;
        if lock.try_lock().is_err() {
            say!("waiting for lock...");
            lock.lock()?;
        }
        Ok(lock)
    }
}

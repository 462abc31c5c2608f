"""The files that the file tools never open."""

import functools
import os

from viewfinder import UsageError
from viewfinder.kit.coding.glob_errors import find_glob_error
from viewfinder.kit.coding.paths import GlobSet

SECRET_FILES = (
    # Environment files.
    "*.env",
    ".env{.,-,_,~}*",
    "*.env.{local,dev,development,prod,production,staging,test,bak,backup,old,orig}",
    ".envrc{,.*,~}",
    ".flaskenv",
    ".dev.vars{,.*}",
    # Logins of package managers, databases and other programs.
    "{.,_}netrc{,.*,~}",
    ".{npmrc,yarnrc.yml,pypirc,terraformrc}{,.*,~}",
    ".{pgpass,my.cnf,mylogin.cnf,htpasswd,git-credentials,authinfo}",
    ".{dockercfg,s3cfg,boto,vault-token,vault_pass}",
    "**/.aws/{credentials,sso/cache,cli/cache}",
    "**/.{cargo,gem}/credentials{,.toml}",
    "**/.config/{gcloud,gh/hosts.yml,rclone/rclone.conf}",
    "**/.{azure/*token*,docker/config.json,kube/config,m2/settings.xml,composer/auth.json}",
    "**/huggingface/{token,stored_tokens}",
    "{,*.}kubeconfig",
    "{,.,application_default_}credentials.json",
    "{client_secret,service-account,service_account}*.json",
    "{,.}secrets.{json,toml,yaml,yml}",
    "*.tfstate{,.backup}",
    ".{bash,zsh,psql,mysql,python}_history",
    # Private keys.
    "id_{rsa,dsa,ecdsa,ed25519}*",
    "*_{rsa,dsa,ecdsa,ed25519}",
    "ssh_host_*_key",
    "**/.{ssh,gnupg}/**",
    "*.{pem,key,p8,p12,pfx,ppk,jks,keystore,keytab,kdbx}",
    # Templates and public keys.
    "!.{env,envrc,dev.vars,netrc,npmrc,pypirc}{,.*}{.,-,_}{example,sample,template}",
    "!{example,sample,template}.env",
    "!id_*.pub",
    "!**/.ssh/*.pub",
)


@functools.lru_cache(64)  # A component may create its tools on every tick.
def compile_secret_globs(globs: tuple[str, ...], root_prefix: str) -> GlobSet:
    """Return a matcher for paths that are relative to the root, or absolute if outside it.

    Args:
        globs: The `secrets` option of `coding_tools`.
        root_prefix: The root directory, with a trailing separator.

    Raises:
        UsageError: One of `globs` is invalid.
    """
    lines = []
    for glob in globs:
        negation = "!" if glob.startswith("!") else ""
        pattern = glob.removeprefix("!").strip()
        if error := find_glob_error(pattern):
            raise UsageError(f"The pattern {glob!r} in secrets= is invalid. {error}")
        lines.append(negation + _anchor_to_root(pattern, root_prefix))
    return GlobSet(lines, ignore_case=True)


def _anchor_to_root(glob: str, root_prefix: str) -> str:
    """Rewrite a `glob` that starts with `./`, `~` or the root in .gitignore syntax."""
    glob = os.path.expanduser(glob)
    for prefix in ("./", root_prefix):
        if glob.startswith(prefix):
            return f"/{glob.removeprefix(prefix) or '**'}"
    return glob

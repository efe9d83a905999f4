import random
import string

import pytest

from haps_kg.slurm.secrets import MARK, is_secret, masked

# @@ stands for the secret.
PLACES = [
    "sbatch run.sh --token=@@ --epochs 3",
    "sbatch run.sh --password @@ in.fq",
    "sbatch run.sh --verbose --db-pass @@",
    "sbatch run.sh -apiKey @@",
    "sbatch --export=API_KEY=@@ run.sh",
    "sbatch --export=ALL,N=3,HF_TOKEN=@@,SIZE=10 run.sh",
    "sbatch --export AWS_SECRET_ACCESS_KEY=@@,ALL run.sh",
    "sbatch --wrap PGPASSWORD=@@ psql -h db",
    "sbatch --wrap=MYSQL_PWD=@@ ./load",
    "sbatch --wrap 'train --hf_token @@'",
    "sbatch --wrap fetch --secret @@; train 5",
    "java -Ddb.password=@@ -Xmx4g Main",
    "python train.py wandb.api_key=@@ lr=0.1",
    "train --password '@@' 5",
    'train --config {"api_key": "@@", "n": 3}',
    "git clone https://@@@example.org/x.git",
    "curl https://example.org/x?n=3&access_token=@@&page=2",
    "curl -H Authorization: Bearer @@ https://example.org",
    'curl -H "Authorization: Basic @@" https://example.org',
    "curl -H X-Api-Key: @@ https://example.org",
    "curl -s -u ann:@@ https://example.org",
    "mysql -u ann -p@@ genes",
    "sshpass -p @@ scp a b:",
    "the password: @@",
]
ORDINARY = [
    "sbatch run.sh --max-tokens 512 --key-column id --author ann",
    "sbatch run.sh --tokenizer bert --max_new_tokens=128 --max-token 4k --pad-token x",
    "sbatch run.sh --token-file /home/ann/.hf --sort-key name --keyword cat --passes 3 --bypass cache",
    "sbatch --export=ALL,N=3,PWD=/work -p gpu --mem=4G --time 1:00:00 run.sh 20 reads/s1.fq",
    "ffmpeg -pass 2 --use-auth-token --epochs 3 --no-auth in.mp4 --low-pass 0.5hz",
    "run.sh --token $HF_TOKEN https://example.org:8080/a@b ssh://git@example.org/x ann@example.org",
    "run.sh --commit 3985b17a9af28e5ebd855347a77e6836d35e89af mask-rcnn-resnet50-fpn-coco-2017",
    "singularity exec docker://ubuntu@sha256:abc docker://python:3.11@sha256:abc --secretome a.fa",
]


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_goes_and_the_rest_stays(place):
    chance = random.Random(place)
    for _ in range(50):
        secret = "x" + "".join(chance.choices(string.ascii_letters + string.digits + "_-+.", k=chance.randint(4, 40)))
        assert masked(place.replace("@@", secret, 1)) == place.replace("@@", MARK, 1)


@pytest.mark.parametrize(
    "secret",
    [
        "ghp_" + "a1" * 18,
        "hf_" + "Ab" * 17,
        "AKIA" + "A2" * 8,
        "sk-proj-" + "a1" * 20,
        "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln",
    ],
)
def test_a_well_known_token_needs_no_name(secret):
    assert masked(f"run.sh {secret} 5") == f"run.sh {MARK} 5"


@pytest.mark.parametrize("password", ["1234", "a,b=c&d", "p@ss/w:rd", "-x9y", "it's"])
def test_a_password_may_hold_anything(password):
    assert masked(f"load --password {password} 5") == f"load --password {MARK} 5"
    assert masked(f"load postgres://ann:x{password}@db/genes") == f"load postgres://{MARK}@db/genes"


def test_a_quoted_secret_goes_whole():
    assert masked('load --passphrase "a b c" 5') == f'load --passphrase "{MARK}" 5'


@pytest.mark.parametrize("command", ORDINARY)
def test_ordinary_arguments_stay(command):
    assert masked(command) == command


def test_masking_twice_changes_nothing_more():
    chance = random.Random(0)
    words = " ".join(PLACES + ORDINARY).replace("@@", "hush-hush").split()
    for _ in range(2000):
        once = masked(" ".join(chance.choices(words, k=6)))
        assert masked(once) == once


def test_a_variable_is_secret_by_its_name_or_its_value():
    assert is_secret("CI_JOB_TOKEN", "1")
    assert is_secret("MIRROR", "https://me:hush@example.org")
    assert not is_secret("TOKENIZERS_PARALLELISM", "false")

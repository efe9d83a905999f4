#!/bin/bash
#SBATCH --job-name=ddf-wide-15000px-24sb
#SBATCH --account=astro
#SBATCH --constraint=GENOA
#SBATCH --nodes=6
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=384
#SBATCH --time=24:00:00
#SBATCH --mem=700G

srun pipeline.py wide.cfg

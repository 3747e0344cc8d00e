#!/usr/bin/env bash
# What the batch scripts share; docs/guide/clusters.md describes it. No message may show the arguments, since one of them
# can be a webhook address.

# For the first task of an array, the plain number would mean the whole array.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}

say() { echo "weft job $job: $*" >&2; }
refuse() { say "$@" && exit 2; }

# One of squeue's fields for this job. Empty if it is not set.
job_field() {
  local value
  value=$(SLURM_TIME_FORMAT=%s squeue -h -t all -j "$job" -o "$1") || return
  [[ $value == "(null)" || $value == N/A ]] || echo "$value"
}

read_site() {
  local site=${WEFT_SITE:-$WEFT_SLURM_DIR/site.sh}
  if [[ -f $site ]]; then
    # shellcheck source=/dev/null
    source "$(realpath "$site")" || refuse "$site ended with status $?; mend its last command"
    set +euvx
  elif [[ -n $WEFT_SITE ]]; then
    refuse "WEFT_SITE names $site, which is not a file"
  fi
}

# The program that came with these scripts, built or installed, goes before one on the PATH.
find_weft() {
  local candidate candidates=("$WEFT_SLURM_DIR"/{../build,../../../bin}/weft weft)
  [[ -z $WEFT ]] || candidates=("$WEFT")
  for candidate in "${candidates[@]}"; do
    weft=$(type -P "$candidate") && weft=$(realpath -s "$weft") && return
  done
  refuse "found no program at: ${candidates[*]}. Build weft, or set WEFT to its path"
}

# Sets gpus, ranks_per_node, cpus_per_rank and threads_per_core. What sbatch was told goes first.
count_ranks() {
  local nodes=$SLURM_JOB_NUM_NODES cpus sockets cores
  gpus=${SLURM_GPUS_ON_NODE:-0}
  [[ -z $SLURM_GPUS || $nodes == 1 || ${SLURM_GPUS##*:} == $((gpus * nodes)) ]] ||
    refuse "--gpus=$SLURM_GPUS gave the first of $nodes nodes $gpus GPUs; ask with --gpus-per-node instead"
  cpus=$(tr , '\n' <<<"$SLURM_JOB_CPUS_PER_NODE" | cut -d '(' -f 1 | sort -n | head -n 1)
  read -r sockets cores threads_per_core < <(sinfo -a -h -N -n "$SLURMD_NODENAME" -o '%X %Y %Z')
  : "${sockets:=1}" "${cores:=1}" "${threads_per_core:=1}"

  if [[ -n $SLURM_NTASKS_PER_NODE ]]; then
    ranks_per_node=$SLURM_NTASKS_PER_NODE
  elif [[ -n $SLURM_NTASKS ]]; then
    ranks_per_node=$(((SLURM_NTASKS + nodes - 1) / nodes))
  elif ((gpus > 0)); then
    ranks_per_node=$gpus
  else
    ranks_per_node=$((cpus >= sockets * cores ? sockets : 1))
  fi
  ranks=${SLURM_NTASKS:-$((nodes * ranks_per_node))}
  cpus_per_rank=$((cpus / ranks_per_node))
  ((cpus_per_rank > 0)) ||
    refuse "a node has $cpus CPUs for $ranks_per_node ranks; ask for more, such as with --cpus-per-gpu"
  ((cpus_per_rank < threads_per_core)) || cpus_per_rank=$((cpus_per_rank - cpus_per_rank % threads_per_core))
  cpus_per_rank=${SLURM_CPUS_PER_TASK:-$cpus_per_rank}
}

# Sets launcher, the command that goes before the program.
choose_launcher() {
  local name=$WEFT_LAUNCHER mpi=() types variable
  types=$(srun --mpi=list 2>&1)
  if [[ -n $WEFT_MPI ]]; then
    [[ $name != mpiexec ]] || refuse "WEFT_MPI is for srun, but WEFT_LAUNCHER is mpiexec; unset one of them"
    [[ $types =~ (^|[[:space:],])"$WEFT_MPI"($|[[:space:],]) ]] ||
      refuse "WEFT_MPI is \"$WEFT_MPI\", which srun lacks. srun --mpi=list says: ${types//[[:space:]]/ }"
    mpi=("--mpi=$WEFT_MPI")
  elif [[ $types =~ (^|[[:space:]])(pmix(_v[0-9]+)?)($|[[:space:]]) ]]; then
    mpi=("--mpi=${BASH_REMATCH[2]}")
  elif [[ -z $name ]]; then
    name=mpiexec
    say "srun has no PMIx here"
  fi

  # Every rank sees all the GPUs of its node, and weft takes the nearest to its cores: one that is confined to a single
  # GPU cannot reach the others by NVLink. In Slurm 22.05, --gpu-bind=none leaves CUDA_VISIBLE_DEVICES unset, and
  # a step of a whole-node job gets no GPU unless it asks. mpiexec's daemons are a step too.
  launcher=(env)
  for variable in GPUS GPUS_PER_{NODE,SOCKET,TASK} GPU_BIND TRES_{BIND,PER_TASK} CPUS_PER_{GPU,TASK} NTASKS_PER_GPU; do
    launcher+=(-u "SLURM_$variable")
  done
  launcher+=(SLURM_EXPORT_ENV=ALL)
  ((gpus == 0)) || launcher+=("SLURM_GRES=gpu:$gpus")

  case ${name:=srun} in
    srun)
      # --kill-on-bad-exit would turn a status of 75 into that of a killed rank, so --wait ends stragglers.
      launcher+=(srun "${mpi[@]}" --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$ranks"
        --ntasks-per-node="$ranks_per_node" --cpus-per-task="$cpus_per_rank" --cpu-bind=cores
        --distribution=block:block --kill-on-bad-exit=0 --wait=30)
      ;;
    mpiexec)
      type -P mpiexec >/dev/null || refuse "mpiexec is not on the PATH; load Open MPI in site.sh"
      launcher+=(mpiexec -n "$ranks" --oversubscribe --bind-to core
        --map-by "ppr:$ranks_per_node:node:PE=$(((cpus_per_rank + threads_per_core - 1) / threads_per_core))")
      ;;
    *) refuse "WEFT_LAUNCHER is \"$name\"; it can be srun or mpiexec" ;;
  esac
  launcher+=("${WEFT_LAUNCHER_OPTIONS[@]}")
  say "$name starts $ranks ranks on $SLURM_JOB_NODELIST; CPUs per rank: $cpus_per_rank, GPUs per node: $gpus"
}

prepare() {
  read_site
  # Streams that share one of CUDA's 8 default queues lose their overlap. A preloaded library may start the driver.
  export CUDA_DEVICE_MAX_CONNECTIONS=${CUDA_DEVICE_MAX_CONNECTIONS:-32}
  find_weft
  count_ranks
  choose_launcher
}

doctor() {
  prepare
  exec "${launcher[@]}" "$weft" doctor "$@"
}

# Sets run_folder. Bad settings end the job here, before any rank starts.
find_run_folder() {
  local settings
  settings=$("$weft" train "$@" --print-settings) || exit
  run_folder=$(sed -n '/^\[train\]$/,/^\[/ s/^out = "\(.*\)"$/\1/p' <<<"$settings")
  [[ -n $run_folder ]] || refuse "$weft does not name train.out; use the scripts that came with it"
  printf -v run_folder %b "${run_folder//\\\"/\"}"
}

newest_checkpoint() {
  local folder newest=-1
  for folder in "$run_folder"/checkpoints/step-*; do
    [[ $folder =~ step-0*([0-9]+)$ ]] && ((BASH_REMATCH[1] > newest)) && newest=${BASH_REMATCH[1]}
  done
  echo "$newest"
}

has_timed_out() { [[ $(job_field %r) == TimeLimit ]]; }

# Sets status. Every signal goes on as USR1, the only one that both launchers pass on and survive.
run_ranks() {
  status=75
  [[ -z $signal ]] || return
  "${launcher[@]}" "$weft" train "$@" &
  local child=$!
  while true; do
    if [[ -n $signal ]]; then
      # Slurm is about to kill this shell along with the ranks, so the next try cannot wait for them.
      [[ $signal == TERM ]] && has_timed_out && status=75 && say "the time is up" && return
      signal=
      kill -USR1 "$child" 2>/dev/null
    fi
    wait "$child"
    status=$?
    [[ -n $signal && $status -gt 128 ]] || break
  done
  say "weft ended with status $status"
}

# Counts the tries in a row that left no newer checkpoint than step $1, and fails once there are too many.
may_try_again() {
  local record=$run_folder/slurm-tries now tries=0
  now=$(newest_checkpoint)
  ((now <= $1)) || { rm -f "$record"; return 0; }
  # A count is void after a new sbatch, or once there is another checkpoint.
  local key="format_version=1 job=$WEFT_FIRST_JOB checkpoint=$now tries="
  [[ -f $record && $(<"$record") =~ ^"$key"([0-9]+)$ ]] && tries=${BASH_REMATCH[1]}
  if ((++tries >= WEFT_MAX_TRIES)); then
    say "giving up: try $tries in a row left no newer checkpoint. Mend the cause above, and submit again"
    return 1
  fi
  mkdir -p "$run_folder" && echo "$key$tries" >"$record" && return
  say "giving up: $record cannot be written, so the tries cannot be counted"
  return 1
}

# Submits this script again, to start after this job, with the request that Slurm has on record for it.
submit_next_job() {
  local pair value next options=(--nodes="$SLURM_JOB_NUM_NODES")
  for pair in job-name=%j partition=%P account=%a qos=%q time=%l constraint=%f reservation=%v nodelist=%n \
    exclude=%x licenses=%W comment=%k; do
    value=$(job_field "${pair#*=}")
    [[ -z $value ]] || options+=("--${pair%=*}=$value")
  done
  for pair in {ntasks,ntasks-per-node,cpus-per-{task,gpu},gpus,gpus-per-{node,task},mem-per-{node,cpu,gpu}}; do
    value=SLURM_${pair//-/_} && value=${value^^}
    [[ -z ${!value} ]] || options+=("--${pair/mem-per-node/mem}=${!value}")
  done
  value=$(job_field %b)
  [[ -z $value || -n $SLURM_GPUS_PER_NODE ]] || options+=("--gres=${value//gres[:\/]/}")
  for pair in output=StdOut error=StdErr; do
    value=$(scontrol show job "$job" | sed -n "s/^ *${pair#*=}=//p")
    [[ -z $value ]] || options+=("--${pair%=*}=$value")
  done

  next=$(
    # This job's variables would pass for the next one's.
    for value in "${!SLURM_@}"; do [[ $value == SLURM_CONF* ]] || unset "$value"; done
    export WEFT_SLURM_DIR WEFT_FIRST_JOB
    sbatch --parsable --no-requeue --export=ALL --dependency="afterany:$job" "${options[@]}" \
      "${WEFT_SBATCH_OPTIONS[@]}" "$0" "$@"
  ) || { say "giving up: no further job could be submitted" && return; }
  say "job ${next%;*} will go on"
}

train() {
  signal=
  trap 'signal=USR1' USR1
  trap 'signal=TERM' TERM INT
  (($# > 0)) || refuse "no run file was given. usage: sbatch -N NODES train.sbatch RUN.toml [--section.key=value ...]"
  prepare
  : "${WEFT_MAX_TRIES:=3}" "${WEFT_FIRST_JOB:=$job}"
  [[ $WEFT_MAX_TRIES =~ ^[1-9][0-9]{0,5}$ ]] || refuse "WEFT_MAX_TRIES is \"$WEFT_MAX_TRIES\"; give a number from 1"
  find_run_folder "$@"

  # Slurm sets this itself only from version 23.02.
  local end before state
  end=$(job_field %e)
  [[ $end =~ ^[0-9]+$ ]] && export SLURM_JOB_END_TIME=$end

  before=$(newest_checkpoint)
  run_ranks "$@"
  if ((status != 0 && status != 2)); then
    # A requeue would revive a cancelled job, and after a pre-emption Slurm requeues by itself.
    state=$(job_field %T)
    if [[ -n $state && $state != RUNNING ]] && ! has_timed_out; then
      say "Slurm has cancelled or requeued this job"
    elif may_try_again "$before"; then
      say "asking for another turn"
      # A requeue that works may kill scontrol itself, which is no reason for a second job.
      scontrol requeue "$job" 2>/dev/null || (($? > 128)) || submit_next_job "$@"
    fi
  fi
  wait
  exit "$status"
}

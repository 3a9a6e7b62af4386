#!/usr/bin/env bash
# Runs a paramux job across hosts, and restarts it from its checkpoints. Installed as
# paramux-launch, so it needs no other file of the project.
set -uo pipefail

usage() {
  cat <<'TEXT'
Usage: paramux-launch [options] -- train|tune|predict ARGUMENT...

  --hostfile FILE   One host a line, with an optional slots=N. Default: the hosts of the Slurm
                    allocation, or else this machine.
  --workers N       Default: one for each host, or for each slot that the file gives.
  --servers N       Dedicated servers. Default: 0, one inside each worker. With train's
                    --replicas they run outside MPI, and each is restarted when it dies.
  --restarts N      How often a failed training job is resumed. Default: 3.
  --interface NAME  The network for all traffic: an interface, or a subnet such as 10.1.0.0/16.
  --logs DIR        Where each process's log goes. Default: a new folder in paramux-logs.
  --dry-run         Print the commands, and start nothing.

Ctrl-C, SIGTERM or SIGUSR1 saves and stops the job, with exit status 75. A second Ctrl-C or SIGTERM
ends it at once. Every host needs the programs and the data at the same paths as this one.
TEXT
}

say() { printf 'paramux-launch: %s\n' "$*" >&2; }
refuse() {
  say "$@"
  exit 2
}

hostfile='' workers='' servers=0 restarts=3 interface='' logs='' dry_run=0
job=()    # paramux-worker's arguments
hosts=()  # each once
slots=()  # the hosts in the order that processes take them
mpirun=() # with the flags that every start gets
files=()  # those that the workers read
job_file='' # the shell text that gives a worker the job file
declare -A setting=() # the job's, from its flags and its job file

read_options() {
  local name value
  while (($#)) && [[ $1 != -- ]]; do
    name=${1%%=*}
    case $name in
    -h | --help) usage && exit 0 ;;
    --dry-run) dry_run=1 ;;
    --hostfile | --workers | --servers | --restarts | --interface | --logs)
      value=${1#*=}
      if [[ $1 != *=* ]]; then
        shift
        value=${1:-}
      fi
      [[ -n $value && $value != --* ]] || refuse "$name needs a value"
      printf -v "${name#--}" %s "$value"
      ;;
    *) refuse "unknown option $1; the job's own arguments go after --" ;;
    esac
    shift
  done
  job=("${@:2}")
  ((${#job[@]})) || refuse "there is no job; write -- train and its options (--help has more)"
  [[ ${workers:-1} =~ ^[1-9][0-9]{0,4}$ ]] || refuse "--workers: \"$workers\" is not a number from 1"
  [[ $servers =~ ^(0|[1-9][0-9]{0,3})$ ]] || refuse "--servers: \"$servers\" is not a count;" \
    "addresses of running servers go after --"
  [[ $restarts =~ ^(0|[1-9][0-9]{0,8})$ ]] || refuse "--restarts: \"$restarts\" is not a count"
  [[ ${job[0]} == @(train|tune) ]] || restarts=0 # anything else would print its results twice
}

# The worker reads the job, since only it knows the options and how a job file is written.
read_job() {
  local pair pairs at
  mapfile -td '' pairs < <("$bin/paramux-worker" --resolve "${job[@]}"; printf %s "$?")
  ((pairs[-1] == 0)) || exit $((pairs[-1] == 2 ? 2 : 1))
  for pair in "${pairs[@]}"; do
    case $pair in
    data=- | eval=- | data=/dev/stdin | eval=/dev/stdin)
      refuse "the workers cannot read standard input; write the rows to a file that every host has"
      ;;
    data=* | eval=*) files+=("${pair#*=}") ;;
    *=*) setting[${pair%%=*}]=${pair#*=} ;;
    esac
  done
  ((servers == 0)) || [[ -z ${setting[servers]:-} ]] ||
    refuse "--servers $servers starts servers, and the job names others; use one or the other"
  ((${setting[server-ranks]:-0} == 0)) ||
    refuse "--server-ranks is for a bare mpirun; give the launcher --servers, before the --"
  stand_alone=$((servers > 0 && ${setting[replicas]:-1} > 1))
  server_flags=(${setting[encrypt]:+"--encrypt=${setting[encrypt]}"})
  if [[ ${job[0]} == @(train|tune) && -z ${setting[out]:-} ]]; then # a restart has to find the run
    local number
    for ((number = 1; ; number++)); do [[ -e runs/$number ]] || break; done
    setting[out]=runs/$number
  fi
  [[ ${job[0]} != @(train|tune) ]] || job+=(--out "${setting[out]}")
  at=${setting[operand-at]:-}
  [[ -n $at && ${job[0]} == @(train|tune) ]] || return 0
  # The workers get a copy on a descriptor, so an edit of the file cannot reach a restart.
  [[ -f ${job[at]} ]] || refuse "the job file ${job[at]} is not a regular file"
  job_file="exec 9< <(printf %s $(base64 -w 0 <"${job[at]}") | base64 -d); "
  job[at]=/dev/fd/9
}

read_hosts() {
  local text host rest round most=1 number=0
  local -A count=()
  if [[ -n $hostfile ]]; then
    text=$(sed 's/\r$//; s/\r/\n/g' <"$hostfile") || refuse "cannot read the hostfile $hostfile"
  elif [[ -n ${SLURM_JOB_NODELIST:-} ]]; then
    text=$(scontrol show hostnames "$SLURM_JOB_NODELIST") || refuse "cannot list Slurm's hosts"
  else
    text=localhost
  fi
  while read -r rest; do
    ((number++))
    read -r host rest <<<"${rest%%#*}"
    [[ -n $host ]] || continue
    [[ $rest =~ ^(.*)\ +max.slots=[0-9]+$ ]] && rest=${BASH_REMATCH[1]} # Open MPI's, and of no use here
    [[ $host =~ ^[[:alnum:]_][[:alnum:]_.-]*$ && ${rest:-slots=1} =~ ^slots=([1-9][0-9]{0,3})$ ]] ||
      refuse "$hostfile:$number: expected HOST or HOST slots=N, not \"$host${rest:+ }$rest\""
    [[ -n ${count[$host]:-} ]] || hosts+=("$host")
    count[$host]=$((${count[$host]:-0} + BASH_REMATCH[1]))
    ((${count[$host]} > most)) && most=${count[$host]}
  done <<<"${text#$'\xef\xbb\xbf'}"
  ((${#hosts[@]})) || refuse "$hostfile names no host"
  for ((round = 0; round < most; round++)); do
    for host in "${hosts[@]}"; do ((round < ${count[$host]})) && slots+=("$host"); done
  done
  workers=${workers:-${#slots[@]}}
}

find_programs() {
  local here
  here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
  for bin in "${PARAMUX_BIN:-}" "$here" "$here/../build/bin" "$(dirname "$(command -v paramux-worker)")"; do
    [[ -n $bin && -x $bin/paramux-worker ]] && bin=$(realpath "$bin") && return
  done
  refuse "cannot find paramux-worker; build it, or name its folder in PARAMUX_BIN"
}

choose_flags() {
  # Unbound, since the programs split the cores themselves. Keepalives end the daemons of a host
  # that is cut off within a minute.
  mpirun=(mpirun --bind-to none --oversubscribe --map-by seq --stdin none
    --mca mpi_yield_when_idle 1 --mca btl "self,vader,tcp" --mca oob_tcp_keepalive_time 10
    --mca oob_tcp_keepalive_intvl 5 --mca oob_tcp_keepalive_probes 6)
  ((EUID)) || mpirun+=(--allow-run-as-root)
  [[ $interface =~ ^[0-9.]+$ ]] && interface+=/32
  [[ $interface == */32 ]] && refuse "--interface: one address cannot fit every host; give a subnet"
  [[ -z $interface ]] || mpirun+=(--mca btl_tcp_if_include "$interface" --mca oob_tcp_if_include "$interface")
}

# Slurm's SIGTERM asks a job to save, but Open MPI's processes would answer it by killing their ranks.
# So they run with it blocked, and the launcher ends mpirun with SIGHUP, which does the same.
ending_signal=TERM shielded=0
fit_slurm() {
  export SLURM_OVERLAP=1 # each mpirun is a job step, which would otherwise wait for the others to end
  [[ ${SLURM_CPUS_ON_NODE:-} != 1 ]] ||
    say "warning: Slurm gave the job one core on this node; ask for --exclusive or --cpus-per-task"
  local shield='env --block-signal=TERM'
  if ! $shield true 2>/dev/null; then
    say "warning: this env cannot block signals, so only scancel --batch --signal TERM saves the job"
    return
  fi
  ending_signal=HUP shielded=1
  # shellcheck disable=SC2206 # two words
  mpirun=($shield "OMPI_MCA_orte_launch_agent=${OMPI_MCA_orte_launch_agent:-$shield orted}"
    "PRTE_MCA_prte_launch_agent=${PRTE_MCA_prte_launch_agent:-$shield prted}" "${mpirun[@]}")
}

# Prints the hosts of COUNT processes, taken in turn from the rest of the arguments.
place() {
  local i list=() from=("${@:2}")
  for ((i = 0; i < $1; i++)); do list+=("${from[i % ${#from[@]}]}"); done
  (IFS=, && printf %s "${list[*]}")
}

quote() { LC_ALL=C printf '%q ' "$@"; }

# on_hosts HOST,... SCRIPT leaves in `command` an mpirun that runs a bash script on each listed host.
# The script travels in the environment: mpirun would read some arguments as its own, and Linux
# limits an argument or a variable to 128 kB, which a few thousand paths pass.
on_hosts() {
  local at size=100000 commas=${1//[!,]/} pieces=() names=() exported=() LC_ALL=C
  for ((at = 0; at < ${#2}; at += size)); do
    names+=("PARAMUX_SCRIPT_${#names[@]}")
    pieces+=("${names[-1]}=${2:at:size}") exported+=(-x "${names[-1]}")
  done
  command=(env "${pieces[@]}" "${mpirun[@]}" "${exported[@]}" --host "$1" -n $((${#commas} + 1))
    bash -c "eval \"unset ${names[*]}; $(printf '$%s' "${names[@]}")\"")
}

# script NAME FIRST_RANK PROGRAM ARGUMENT... prints what a process runs. Its stderr is marked for
# sort_lines.
script() {
  local name passed=()
  for name in XDG_CONFIG_HOME LD_LIBRARY_PATH PARAMUX_PORTABLE; do
    [[ -z ${!name:-} ]] || passed+=("$name=${!name}")
  done
  # shellcheck disable=SC2016 # expanded on the process's host, where Slurm's $HOSTNAME is the first node's
  printf 'n=%s-$((OMPI_COMM_WORLD_RANK - %d)); echo "#$n started on $(uname -n) as process $$" >&2; ' "$1" "$2"
  printf 'cd %s&& %s' "$(quote "$PWD")" "${passed:+export $(quote "${passed[@]}")&& }"
  # shellcheck disable=SC2016
  printf 'exec %s2> >(trap "" USR1 TERM; exec >&2; sed -u "s/^/@$n /"; echo "#$n ended")' "$(quote "$bin/$3" "${@:4}")"
}

# Files each line under its process, and shows the workers' lines and the servers' errors.
sort_lines() {
  local line name LC_ALL=C
  while IFS= read -r line; do
    if [[ $line =~ ^([@#])((worker|server)-[0-9]+)\ (.*) ]]; then
      name=${BASH_REMATCH[2]}
      printf '%s\n' "${BASH_REMATCH[4]}" >>"$logs/$name.log"
      case $line in
      '@worker-0 '*) printf '%s\n' "${BASH_REMATCH[4]}" >&2 ;;
      @worker-* | "@$name paramux-server: "* | "@$name  "*) printf '%s\n' "$name: ${BASH_REMATCH[4]}" >&2 ;;
      esac
    else
      printf '%s\n' "$line" >>"$logs/mpirun.log"
    fi
    [[ $line != '#worker-'*' ended' && $line != *[OP]'RTE has lost communication'* ]] || : >"$logs/.ending"
    [[ $line != '@worker-0 checkpoint at step '* ]] || : >"$logs/.saved"
  done
}

declare -A sorter_of=() # the mpiruns that we started, each the leader of a session
stopping=0 n_urgings=0 leaving=0
exec {idle}<> <(:) {requests}<> <(:)

# Waits a moment, takes note of the signals that came, and leaves if the launcher was killed.
nap() {
  local signal fields
  read -rt 0.05 -u "$idle"
  ((leaving)) && return
  read -r fields <"/proc/$BASHPID/stat"
  [[ ${fields##*) } == ?" $$ "* ]] || exit 1
  while read -rt 0 -u "$requests" && read -ru "$requests" signal; do
    [[ $signal == USR1 ]] || ((++n_urgings < 2)) || exit 1
    if [[ $signal == INT && ${setting[overwrite]} == true && -d ${setting[out]:-}/.paramux-next ]]; then
      say "stopped without saving, so the run in ${setting[out]} is kept; to replace it, start this job again"
      ending_signal=KILL # mpirun would pass another on as SIGTERM, which saves
      exit 75
    fi
    ((stopping)) || say "saving at the end of this loop, and then stopping"
    stopping=1
  done
}

alive() { kill -0 "$1" 2>/dev/null; }

# await PID SECONDS
await() {
  local ticks
  for ((ticks = 0; ticks < 20 * $2; ticks++)); do
    alive "$1" || return
    nap
  done
}

# Starts `command` where Ctrl-C does not reach it, to end with us even if we are killed.
start() {
  local sorted sorter
  exec {sorted}> >(sort_lines)
  sorter=$!
  (
    trap - $ending_signal
    exec setsid setpriv --pdeathsig $ending_signal "${command[@]}"
  ) 2>&"$sorted" {sorted}>&- {idle}>&- {requests}>&- </dev/null &
  started=$!
  sorter_of[$started]=$sorter
  exec {sorted}>&-
}

# Ends all that is left of an mpirun that is over, or has been told to be. Its exit status goes to
# `status`.
finish() {
  local stat fields
  await "$1" 5
  for stat in /proc/[0-9]*/stat; do
    { read -r fields <"$stat"; } 2>/dev/null || continue
    [[ ${fields##*) } =~ ^.\ [0-9]+\ [0-9]+\ $1\  ]] && kill -KILL "${fields%% *}" 2>/dev/null
  done
  wait "$1" 2>/dev/null
  status=$?
  await "${sorter_of[$1]}" 5
  alive "${sorter_of[$1]}" && kill -KILL "${sorter_of[$1]}"
  unset "sorter_of[$1]"
}

# shellcheck disable=SC2317 # a trap calls it
finish_all() {
  local pid
  leaving=1
  for pid in "${!sorter_of[@]}"; do alive "$pid" && kill -$ending_signal "$pid"; done
  for pid in "${!sorter_of[@]}"; do finish "$pid"; done 2>/dev/null
}

# What mpirun itself wrote after its log had SIZE lines.
show_mpirun() { tail -n "+$(($1 + 1))" "$logs/mpirun.log" | grep -vE '^-*$' | head -n 30 >&2; }

check_hosts() {
  local check lacking shared
  check="names=($(quote "${hosts[@]}")); files=(${files:+$(quote "${files[@]}")}); bin=$(quote "$bin")
    ((OMPI_COMM_WORLD_RANK < $workers)) || files=(); files+=(${setting[key-file]:+$(quote "${setting[key-file]}")})
    here=$(quote "$PWD"); version=$(quote "$("$bin/paramux-worker" --version | cut -d ' ' -f 2)")
    ${LD_LIBRARY_PATH:+export LD_LIBRARY_PATH=$(quote "$LD_LIBRARY_PATH")}"
  # shellcheck disable=SC2016 # expanded on each host
  check+='
    lacks() { echo "${names[OMPI_COMM_WORLD_RANK]} lacks $*"; }
    for address in $(hostname -I 2>/dev/null); do echo "= $address"; done
    cd "$here" 2>/dev/null || { lacks "the working folder $here"; exit 0; }
    for name in paramux-worker paramux-server; do
      [[ $("$bin/$name" --version 2>&1) == "$name $version" ]] || lacks "a working $bin/$name $version"
    done
    for file in "${files[@]}"; do [[ -r $file ]] || compgen -G "$file" >/dev/null || lacks "$file"; done'
  on_hosts "$(place ${#hosts[@]} "${hosts[@]}")" "$check"
  start >"$logs/check.log"
  await "$started" 120
  finish "$started"
  ((stopping)) && exit 75
  if ((status)); then
    show_mpirun 0
    say "cannot start programs on every host; each needs Open MPI, and ssh without a password"
    exit 1
  fi
  lacking=$(grep -v '^= ' "$logs/check.log" | sort | sed '2,$s/^/  /; 21c\  and more
    22,$d')
  # MPI hangs on an address that several hosts have, as container bridges do. It misreads /32.
  shared=$(sed -nE 's|^= ([0-9.]+)$|,\1/31|p' "$logs/check.log" | sort | uniq -d | tr -d '\n')
  [[ -n $interface || -z $shared || -n ${OMPI_MCA_btl_tcp_if_include:-} ]] ||
    mpirun+=(--mca btl_tcp_if_exclude "127.0.0.0/8$shared")
  rm "$logs/check.log"
  [[ -z $lacking ]] || refuse "$lacking"
}

server_pids=() server_ports=() server_starts=()
server_host() { printf %s "${hosts[$1 % ${#hosts[@]}]}"; }

# Leaves in `command` the mpirun of a stand-alone server.
server_command() {
  local listen='*' shield=''
  [[ ${hosts[*]} != localhost ]] || listen=127.0.0.1
  ((shielded)) && shield='trap "" TERM; ' # the workers need their servers to save
  on_hosts "$(server_host "$1")" "$shield$(script server "-$1" paramux-server "${server_flags[@]}" \
    --listen "tcp://$listen:${server_ports[$1]:-0}" ${setting[key-file]:+"--key-file=${setting[key-file]}"})"
}

start_server() {
  server_command "$1"
  start >"$logs/server-$1.address"
  server_pids[$1]=$started server_starts[$1]=$SECONDS
}

start_servers() {
  local i line addresses=()
  for ((i = 0; i < servers; i++)); do start_server $i; done
  for ((i = 0; i < servers; i++)); do
    until read -r line <"$logs/server-$i.address"; do
      ((stopping)) && exit 75
      if ! alive "${server_pids[i]}" || ((SECONDS > server_starts[i] + 120)); then
        say "server $i did not start on $(server_host $i); see $logs"
        exit 1
      fi
      nap
    done
    server_ports[i]=$(tr -dc 0-9 <<<"${line##*:}")
    addresses+=("tcp://$(server_host $i):${server_ports[i]}")
  done
  job+=(--servers "$(place "$servers" "${addresses[@]}")")
}

revive_servers() {
  local i
  for i in "${!server_pids[@]}"; do
    if alive "${server_pids[i]}" || ((SECONDS < server_starts[i] + 2)); then continue; fi
    finish "${server_pids[i]}"
    say "starting server $i again on $(server_host "$i")"
    start_server "$i"
  done
}

# Leaves in `command` the mpirun of the job. Its first ranks become the servers, since Open MPI 5
# can crash on a command line with two programs.
job_command() {
  local ranks=$((stand_alone ? 0 : servers)) network=${interface:-${setting[interface]:-}} where text
  local flags=(${network:+--interface "$network"})
  where=$(place "$workers" "${slots[@]}")
  text=$job_file$(script worker $ranks paramux-worker "${job[@]}" "${flags[@]}")
  if ((ranks)); then
    where=$(place $ranks "${hosts[@]}"),$where
    text="if ((OMPI_COMM_WORLD_RANK < $ranks)); then $(script server 0 paramux-server \
      "${server_flags[@]}" "${flags[@]}"); else $text; fi"
  fi
  on_hosts "$where" "$text"
}

# Leaves mpirun's exit status in `status`.
attempt() {
  local pid ticks=0 patience=200
  rm -f "$logs/.ending"
  job_command
  start
  pid=$started
  while alive "$pid"; do
    # Again and again, since a rank that has not started yet would miss it.
    ((stopping && ticks++ % 40 == 0)) && kill -USR1 "$pid"
    # A job cannot outlive a worker, but mpirun waits for many minutes on a host that is cut off.
    [[ -e $logs/.ending ]] && ((--patience == 0)) && kill -KILL "$pid"
    revive_servers
    nap
  done
  finish "$pid"
  rm -f "$logs/.ending"
}

show_command() { echo "${command[*]@Q}$1" | sed -E "s/(^| )'([-[:alnum:]_.,:/]+)'/\1\2/g"; }

print_plan() {
  local i
  for ((i = 0; stand_alone && i < servers; i++)); do
    server_command $i
    show_command ' &'
  done
  ((stand_alone)) && job+=(--servers "THEIR_ADDRESSES")
  job_command
  show_command ''
}

supervise() {
  local restart logged ticks resuming=0 foreign=0
  # Until the job has saved, --resume would go on with a run that was in its folder before.
  [[ ${setting[resume]} == false && (${setting[overwrite]} == true || -e ${setting[out]:-}/job.yaml) ]] && foreign=1
  [[ ${setting[resume]} == false ]] || resuming=1
  rm -f "$logs/.saved"
  trap '' INT TERM HUP USR1 PIPE
  trap finish_all EXIT
  say "hosts: ${#hosts[@]}, workers: $workers, dedicated servers: $servers; logs in $logs"
  check_hosts
  ((stand_alone)) && start_servers

  for ((restart = 0; ; restart++)); do
    logged=$(wc -l <"$logs/mpirun.log")
    attempt
    case $status in 0 | 2 | 75) exit "$status" ;; esac
    ((stopping)) && break
    show_mpirun "$logged"
    if ((restart == restarts)); then
      say "the job failed with status $status, after $restarts restarts"
      exit 1
    fi
    say "the job failed with status $status; restart $((restart + 1)) of $restarts"
    [[ -e $logs/.saved ]] && foreign=0
    ((foreign || resuming++)) || job+=(--resume --no-overwrite)
    for ((ticks = 0; ticks < 10 * restart && ticks < 600 && !stopping; ticks++)); do nap; done
    ((stopping)) && break
  done
  say "warning: stopped before it could save; --resume goes on from the last checkpoint, if there is one"
  exit 75
}

read_options "$@"
read_hosts
find_programs
read_job
choose_flags
[[ -z ${SLURM_JOB_ID:-} ]] || fit_slurm
((dry_run)) && print_plan && exit 0

for program in mpirun setsid setpriv; do
  command -v $program >/dev/null || refuse "$program is not installed"
done
logs=${logs:-paramux-logs/$(date +%Y%m%d-%H%M%S)-$$}
{ mkdir -p -- "$logs" && : >>"$logs/mpirun.log"; } || refuse "cannot write logs in $logs"

# The work runs in a subshell that ignores signals, and this shell only passes them on: bash 5.2
# loses a trap that falls due inside a command substitution.
for signal in INT TERM HUP USR1; do
  # shellcheck disable=SC2064 # the name is meant to be fixed now
  trap "echo $signal >&$requests" $signal
done
supervise &
supervisor=$!
while alive $supervisor; do read -rt 0.05 -u "$idle"; done # a wait can sleep through a trap
wait $supervisor

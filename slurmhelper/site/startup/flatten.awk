# Prints slurm.conf with the files that it includes, each after an Include line with its full path.
function show(path,    line, word, name) {
    while ((getline line <path) > 0) {
        sub(/\r$/, "", line)
        if (match(tolower(line), /^[ \t]*clustername *= */))
            split(tolower(substr(line, RLENGTH + 1)), cluster, /[ \t#]/)
        if (split(line, word, " ") < 2 || tolower(word[1]) != "include") { print line; continue }
        name = word[2]
        sub(/#.*/, "", name)
        gsub(/%c/, cluster[1], name)
        # Before 23.02, Slurm starts at the folder of the including file.
        if (name !~ /^\//) name = beside(exists(beside(ARGV[1], name)) ? ARGV[1] : path, name)
        print "Include " name
        if (name !~ /\/slurmhelper-node\.conf$/) show(name)
    }
    close(path)
}
function beside(path, name) { sub(/[^\/]*$/, "", path); return path name }
function exists(path,    line, found) { found = (getline line <path) >= 0; close(path); return found }
BEGIN { show(ARGV[1]) }

from mohair.jobs.managed import main

if __name__ == "__main__":
    main()
